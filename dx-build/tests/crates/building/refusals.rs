//! Kernels that the host could run, and a GPU cannot.

use crate::{BUILD, Crate};

#[test]
fn what_only_the_gpu_build_sees_reaches_the_user() {
    let user = Crate::new("mistaken", "", &[("build.rs", BUILD), ("src/lib.rs", "pub mod kernels;")]);
    user.expect("check", false, &["there is no", "src/kernels.rs"]);
    let with_body = |body: &str| {
        let start = "use dx::prelude::*;\n#[kernel(block = 32, shared = 999)]\npub fn k(out: GlobalMut<f32>, shared: SharedMemory) {\n";
        user.write("src/kernels.rs", &format!("{start}{body}\n}}"));
    };
    user.write("src/kernels.rs", "#[dx::kernel(block = 1)]\npub fn k() {}\nmod inner;");
    user.write("src/kernels/inner.rs", "fn open() {");
    user.expect("check", false, &["unclosed delimiter"]);
    user.write("src/kernels/inner.rs", "");
    user.expect("check", true, &[]);
    with_body("out.set(0, 0, std::process::id() as f32);");
    let output = user.expect("check", false, &["do not compile for the GPU", "src/kernels.rs:4", "`std`"]);
    assert!(!output.contains("rerun-if"), "{output}");
    with_body("out.set(0, 0, out.get(0, 0).cbrt());");
    user.expect("check", false, &["src/kernels.rs:4", "`math::sqrt(x)`"]);
    user.write("src/kernels.rs", "#[dx::kernel(block = 1)]\npub fn k<const SM: u32>(_: [f32; SM]) {}");
    user.expect("check", false, &["only a pipeline or a `Source` may name `SM`"]);
    with_body(
        "type G = Blas<(Size<4, 4, 4>, Sm<80>)>; let (a, b) = shared.suggested_tiles::<G>(); G::execute_new(a, b).store(out);",
    );
    user.expect("check", false, &["kernel `k` is built for sm = 75, but uses a description with a newer Sm"]);
    let crowded = "#[dx::kernel(sm = 90, block = 512)]\npub fn k(out: dx::GlobalMut<f32>, shared: dx::SharedMemory) {\n\
        use dx::*; type G = Blas<(Size<64, 256, 16>, Precision<f16, f16, f32>, BlockDim<128>, Sm<90>)>;\n\
        let (a, b) = shared.suggested_tiles::<G>(); G::execute_new(a, b).store(out); }";
    user.write("src/kernels.rs", crowded);
    user.expect(
        "check",
        false,
        &["needs 156 registers a thread, but with 512 threads and blocks_per_sm = 1 there are 128"],
    );
    let shared_sm = "type G = dx::Blas<(dx::Size<64, 256, 16>, dx::Precision<dx::f16, dx::f16, f32>, dx::BlockDim<128>, dx::Sm<90>)>;\n\
        #[dx::kernel(sm = 90, blocks_per_sm = 2)]\n\
        pub fn k(pipeline: dx::TilePipeline<G>, c: dx::Output<f32>) { pipeline.run(|tile, sum| tile.store(&sum, c)) }";
    user.write("src/kernels.rs", shared_sm);
    user.expect("check", false, &["needs 154 registers a thread", "blocks_per_sm = 2 there are 128"]);
    with_body("let mut row = [0.0; 99]; row[out.rows()] = 1.0; out.set(0, 0, row[out.cols()]);");
    user.expect("check", true, &["uses slow local memory"]);
    user.write("src/kernels.rs", "#[dx::kernel(sm = [80, 90], block = 1)]\npub fn k(_: [f32; 1100]) {}");
    user.expect("check", false, &["has 4400 bytes of parameters, but the limit for sm = 80 is 4096"]);
    for parameter in ["dx::GlobalVectorMut<Real>", "dx::Output<Real>", "Holder"] {
        let types = "#[cfg(target_os = \"cuda\")]\ntype Real = f32;\n#[cfg(not(target_os = \"cuda\"))]\ntype Real = i32;\n\
            #[derive(Clone, Copy, dx::Parameter)]\n#[repr(C)]\npub struct Holder([Real; 2]);";
        user.write("src/kernels.rs", &format!("{types}\n#[dx::kernel(block = 1)]\npub fn k(_: {parameter}) {{}}"));
        user.expect("check", false, &["kernel `k` has other parameters or options in the GPU build"]);
    }
}

#[test]
fn what_would_differ_or_crash_on_a_gpu_is_refused() {
    let user = Crate::new("refused", "", &[("build.rs", BUILD), ("src/lib.rs", "pub mod kernels;")]);
    let kernel = |parameter: &str, body: &str| {
        format!("#[dx::kernel(sm = 90, block = 1)]\npub fn k(out: dx::GlobalVectorMut<u32>, {parameter}) {{ {body} }}")
    };
    let check = |source: String, succeeds, texts: &[&str]| {
        user.write("src/kernels.rs", &source);
        user.expect("check --message-format=short", succeeds, texts);
    };
    let counter =
        "use core::sync::atomic::{AtomicU32, Ordering::Relaxed};\npub static COUNT: AtomicU32 = AtomicU32::new(0);";
    for body in ["out.set(0, COUNT.fetch_add(1, Relaxed))", "out.set(0, COUNT.load(Relaxed))"] {
        check(format!("{counter}\n{}", kernel("", body)), false, &["`static kernels::COUNT`, which can change"]);
    }
    let table = "static TABLE: [u32; 3] = [5, 1, 9];";
    check(format!("{counter}\n{table}\n{}", kernel("", "out.set(0, TABLE[out.len()])")), true, &[]);

    let wide = "#[derive(Clone, Copy, dx::Parameter)]\n#[repr(C, align(32))]\npub struct Wide([u32; 3]);";
    check(
        format!("{wide}\n{}", kernel("wide: [Wide; 2]", "out.set(0, wide[1].0[0])")),
        false,
        &["kernels.rs:3:", "`Wide` is aligned to more than 16"],
    );

    let array = "let mut all = [0; 140_000]; all[out.len()] = 1; out.set(0, all[out.get(0) as usize])";
    check(kernel("", array), false, &["needs 560000 bytes of stack for each thread, but the limit is 524288"]);

    let twice =
        format!("macro_rules! k {{ () => {{ const _: () = {{ {} }}; }} }}\nk!();\nk!();", kernel("", "out.set(0, 1)"));
    check(twice, false, &["a macro writes kernel `k` twice into one module"]);
}
