//! Compiles the kernels.

fn main() {
    dx_build::kernels();
}
