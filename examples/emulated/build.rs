fn main() {
    dx_build::kernels();
}
