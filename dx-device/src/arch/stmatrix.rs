//! `stmatrix`: the store that mirrors `ldmatrix`. It needs sm_90.

/// Stores 4 matrices of 8 x 8 16-bit words, or their transposes. Lane `8 m + r` gives the address of row `r` of
/// matrix `m`, and lane `l` holds words `2 (l % 4)` and `2 (l % 4) + 1` of row `l / 4` of each.
#[inline(always)]
pub unsafe fn stmatrix(address: u32, registers: [u32; 4], transposed: bool) {
    #[cfg(target_os = "cuda")]
    unsafe {
        macro_rules! issue {
            ($form:literal) => {
                super::asm!(
                    concat!("stmatrix.sync.aligned.m8n8.x4", $form, ".shared.b16 [{}], {{{}, {}, {}, {}}};"),
                    in(reg32) address, in(reg32) registers[0], in(reg32) registers[1], in(reg32) registers[2],
                    in(reg32) registers[3], options(nostack)
                )
            };
        }
        if transposed { issue!(".trans") } else { issue!("") }
    }
    #[cfg(not(target_os = "cuda"))]
    twin(address, registers, transposed);
}

#[cfg(not(target_os = "cuda"))]
fn twin(address: u32, registers: [u32; 4], transposed: bool) {
    use super::emulator::{self, Group};
    let mut mine = (registers, 0u128);
    emulator::collective(Group::Warp, "stmatrix", &mut mine, |lanes| {
        super::tensor_model::require_full(lanes.len(), 32, "stmatrix");
        for lane in 0..32 {
            for along in 0..8 {
                let (row, col) = if transposed { (along, lane % 8) } else { (lane % 8, along) };
                let word = (lanes[4 * row + col / 2].0[lane / 8] >> (16 * (col % 2))) as u16;
                lanes[lane].1 |= u128::from(word) << (16 * along);
            }
        }
    });
    emulator::store_matrix_row(address, mine.1);
}
