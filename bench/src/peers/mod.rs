//! The libraries that dx is measured against.

mod cubin;
pub mod cublas;
pub mod cublas_batched;
pub mod cublas_xt;
pub mod cublasdx;
pub mod cublasdx_pipeline;
pub mod cusolver;
pub mod cusolverdx;
pub mod pytorch;
