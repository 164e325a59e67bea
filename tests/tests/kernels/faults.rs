use dx::prelude::*;
use dx::{Error, FaultKind};
use dx_tests::kernels::faults::*;
use dx_tests::{assert_says, fault, in_own_process, line_with};

fn line(comment: &str) -> String {
    line_with(FILE, SOURCE, &format!("// {comment}"))
}

#[test]
fn a_panic_names_its_kernel_block_thread_and_line() {
    in_own_process(|device| {
        let matrix = Matrix::new(device.zeros(60).unwrap(), Layout::row_major(30, 2)).unwrap();
        let fault = fault(outside_matrix::launch(&device, 4, (&matrix, &mut device.zeros(1).unwrap())));
        assert_eq!(fault.kind, FaultKind::Panic);
        let message = format!("thread 37 panicked at {}: (37, 1) is outside a 30 x 2 matrix", line("matrix"));
        assert_eq!(fault.to_string(), format!("kernel `outside_matrix`, block (2, 0, 0): {message}"));
        assert_eq!(device.zeros::<u8>(1).is_err(), device.is_gpu());
    });
}

fn other(device: &Device, which: u32) -> Result<(), Error> {
    let batch = Batch::new(device.zeros(70)?, Layout::row_major(5, 7), 2)?;
    outside_other::launch(device, 1, (which, 9, &batch, &mut device.zeros(3)?))
}

macro_rules! panics {
    ($($name:ident: |$device:ident| $launch:expr, $comment:literal, $message:literal;)*) => {$(
        #[test]
        fn $name() {
            in_own_process(|$device| assert_says!(fault($launch), format!("panicked at {}: {}", line($comment), $message)));
        }
    )*};
}

panics! {
    a_vector_has_bounds: |device| other(&device, 0), "vector", "index 9 is outside a vector of 3 elements";
    a_tile_has_bounds: |device| other(&device, 1), "tile", "(1, 9) is outside a 4 x 6 tile";
    a_batch_has_bounds: |device| other(&device, 2), "batch", "index 9 is outside a batch of 2 matrices";
    pieces_have_bounds: |device| other(&device, 3), "piece", "tile (9, 0) is outside a matrix of 2 x 2 tiles";
    an_array_has_bounds: |device| other(&device, 4), "array", "";
    a_copy_drops_nothing: |device| other(&device, 5), "whole", "a 5 x 7 matrix does not fit a 4 x 6 tile";
    an_assertion_keeps_its_text: |device| other(&device, 6), "assertion", "too large";
    slices_end_with_the_launch: |device| slices_too_much::launch(&device, 1, (8, 16)), "slices",
        "32 bytes of shared memory, aligned to 16, do not fit after the first 48: only 64 are available";
    a_slice_does_not_wrap: |device| slices_too_much::launch(&device, 1, (1 << 62, 4)), "slices", "18446744073709551615 bytes";
    an_alignment_is_a_power_of_two: |device| slices_too_much::launch(&device, 1, (1, 12)), "slices", "the alignment 12 is not valid";
    a_leading_dimension_covers_a_line: |device| short_leading_dimension::launch(&device, 1, (11,)), "stride",
        "the leading dimension 11 is too short: use at least 12";
    a_product_needs_its_threads:
        |device| too_few_threads::launch(&device, 1, (&mut dx_support::poisoned(&device, Layout::row_major(16, 16)).unwrap(),)),
        "threads", "the block has 32 threads, but the description needs 64";
}

#[test]
fn a_trap_is_an_error() {
    in_own_process(|device| {
        let fault = fault(wild_address::launch(&device, 1, (&mut device.zeros(1).unwrap(),)));
        assert_says!(
            fault,
            "`wild_address`",
            if device.is_gpu() { "ILLEGAL_ADDRESS" } else { "outside every argument" }
        );
    });
}

#[test]
fn the_cpu_reports_a_barrier_that_some_threads_miss() {
    let fault = fault(lonely_barrier::launch(&Device::cpu(), 1, ()));
    assert_says!(
        fault,
        format!("threads 0-39 waiting for the barrier at {}", line("lonely")),
        "threads 40-63 returned"
    );
}

#[test]
fn the_cpu_reports_blocks_that_wait_for_each_other() {
    let device = Device::cpu();
    let fault = fault(waits_for_ever::launch(&device, 2, (&mut device.zeros(2).unwrap(),)));
    assert_eq!(fault.kind, FaultKind::Deadlock);
    assert_says!(
        fault,
        format!("thread 0 reading the same value again and again at {}", line("spin")),
        line("after the wait")
    );
}
