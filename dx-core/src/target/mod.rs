//! What each GPU has: its limits, its matrix instructions, and the layouts that TMA and wgmma can address.

pub mod architecture;
pub mod dim3;
pub mod hardware;
pub mod instruction;
pub mod tensor_box;
pub mod wgmma;
