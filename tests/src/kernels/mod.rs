pub mod accumulators;
pub mod basics;
pub mod faults;
pub mod instructions;
pub mod products;
pub mod slicing;
