//! `ldmatrix`: loads 8 x 8 matrices of 16-bit words from shared memory, as fragments for `mma.sync`.

/// Loads 2 or 4 matrices. Lane `8 m + r` gives the address of row `r` of matrix `m`, and lane `l` gets words
/// `2 (l % 4)` and `2 (l % 4) + 1` of row `l / 4` of each matrix, or of its transpose.
#[inline(always)]
pub unsafe fn ldmatrix(address: u32, count: u32, transposed: bool) -> [u32; 4] {
    #[cfg(target_os = "cuda")]
    unsafe {
        let mut r = [0; 4];
        macro_rules! issue {
            ($form:literal, $registers:literal, $($index:literal)*) => {
                super::asm!(
                    concat!("ldmatrix.sync.aligned.m8n8", $form, ".shared.b16 {{", $registers, "}}, [{}];"),
                    $(out(reg32) r[$index],)* in(reg32) address, options(nostack)
                )
            };
        }
        match (count, transposed) {
            (2, false) => issue!(".x2", "{}, {}", 0 1),
            (2, true) => issue!(".x2.trans", "{}, {}", 0 1),
            (_, false) => issue!(".x4", "{}, {}, {}, {}", 0 1 2 3),
            (_, true) => issue!(".x4.trans", "{}, {}, {}, {}", 0 1 2 3),
        }
        r
    }
    #[cfg(not(target_os = "cuda"))]
    twin(address, count as usize, transposed)
}

#[cfg(not(target_os = "cuda"))]
fn twin(address: u32, count: usize, transposed: bool) -> [u32; 4] {
    use super::emulator::{self, Group};

    let gives_row = (super::thread_rank() as usize % 32) < 8 * count;
    let mut mine = (if gives_row { emulator::load_matrix_row(address) } else { 0 }, [0; 4]);
    emulator::collective(Group::Warp, "ldmatrix", &mut mine, |lanes| {
        super::tensor_model::require_full(lanes.len(), 32, "ldmatrix");
        for lane in 0..32 {
            for matrix in 0..count {
                let word = |along: usize| {
                    let (row, col) = if transposed { (along, lane / 4) } else { (lane / 4, along) };
                    u32::from((lanes[8 * matrix + row].0 >> (16 * col)) as u16)
                };
                lanes[lane].1[matrix] = word(lane % 4 * 2) | word(lane % 4 * 2 + 1) << 16;
            }
        }
    });
    mine.1
}
