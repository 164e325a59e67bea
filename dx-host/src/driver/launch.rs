//! Starts kernels, and asks how many of their blocks run at once.

use super::stream::Stream;
use super::{Function, check, lock};
use crate::Result;
use cudarc::driver::sys::{self, CUlaunchAttribute, CUlaunchAttributeID::*};
use dx_core::{Dim3, MAX_TENSOR_MAPS, TensorMap};
use std::ffi::c_void;
use std::ptr::null_mut;

pub struct Shape {
    pub grid: Dim3,
    pub block: Dim3,
    /// The blocks in a cluster, which lie along x.
    pub cluster: usize,
    pub shared_bytes: usize,
    /// Whether to use programmatic dependent launch. The kernel must then wait for the previous kernel itself.
    pub starts_early: bool,
    /// Whether all blocks must be resident at once.
    pub is_cooperative: bool,
}

fn attribute(id: sys::CUlaunchAttributeID, words: [u32; 3]) -> CUlaunchAttribute {
    // SAFETY: all zeros is a valid attribute, and each value used here is at most three words at the union's start.
    unsafe {
        let mut attribute = CUlaunchAttribute { id, ..std::mem::zeroed() };
        (&raw mut attribute.value).cast::<[u32; 3]>().write(words);
        attribute
    }
}

fn encode(map: &TensorMap, encoded: &mut sys::CUtensorMap) -> Result<()> {
    use sys::{CUtensorMapDataType::*, CUtensorMapSwizzle::*};
    let types = [
        CU_TENSOR_MAP_DATA_TYPE_UINT8,
        CU_TENSOR_MAP_DATA_TYPE_UINT16,
        CU_TENSOR_MAP_DATA_TYPE_UINT32,
        CU_TENSOR_MAP_DATA_TYPE_UINT64,
    ];
    let swizzles =
        [CU_TENSOR_MAP_SWIZZLE_NONE, CU_TENSOR_MAP_SWIZZLE_32B, CU_TENSOR_MAP_SWIZZLE_64B, CU_TENSOR_MAP_SWIZZLE_128B];
    let (extents, strides) = (map.dimensions.map(|one| one.extent as u64), map.dimensions.map(|one| one.stride as u64));
    let (sides, steps) = (map.dimensions.map(|one| one.side as u32), [1; 5]);
    driver!(cuTensorMapEncodeTiled(
        encoded,
        types[map.element_bytes.ilog2() as usize],
        map.rank as u32,
        map.address as *mut c_void,
        extents.as_ptr(),
        strides[1..].as_ptr(),
        sides.as_ptr(),
        steps.as_ptr(),
        sys::CUtensorMapInterleave::CU_TENSOR_MAP_INTERLEAVE_NONE,
        swizzles[(map.swizzle / 16).ilog2() as usize],
        sys::CUtensorMapL2promotion::CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
        sys::CUtensorMapFloatOOBfill::CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE
    ))
}

impl Stream {
    fn configure<R>(&self, shape: &Shape, then: impl FnOnce(&sys::CUlaunchConfig) -> Result<R>) -> Result<R> {
        let Shape { grid, block, cluster, shared_bytes, starts_early, is_cooperative } = *shape;
        let wanted = [
            (cluster > 1).then(|| attribute(CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, [cluster as u32, 1, 1])),
            starts_early.then(|| attribute(CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, [1, 0, 0])),
            is_cooperative.then(|| attribute(CU_LAUNCH_ATTRIBUTE_COOPERATIVE, [1, 0, 0])),
        ];
        let mut attributes: Vec<_> = wanted.into_iter().flatten().collect();
        let config = sys::CUlaunchConfig {
            gridDimX: grid.x as u32,
            gridDimY: grid.y as u32,
            gridDimZ: grid.z as u32,
            blockDimX: block.x as u32,
            blockDimY: block.y as u32,
            blockDimZ: block.z as u32,
            sharedMemBytes: shared_bytes as u32,
            hStream: self.handle,
            attrs: attributes.as_mut_ptr(),
            numAttrs: attributes.len() as u32,
        };
        self.call(|| then(&config))
    }

    pub fn blocks_per_sm(&self, function: Function, threads: usize, shared: usize) -> Result<usize> {
        let mut blocks = 0;
        self.call(|| {
            driver!(cuOccupancyMaxActiveBlocksPerMultiprocessor(&mut blocks, function.handle, threads as i32, shared))
        })?;
        Ok(blocks as usize)
    }

    /// The blocks of a cluster must share a GPC, so clusters may leave some multiprocessors unused.
    pub fn resident_clusters(
        &self,
        function: Function,
        block: Dim3,
        shared_bytes: usize,
        cluster: usize,
    ) -> Result<usize> {
        let (key, mut count) = ([function.handle.addr(), shared_bytes, cluster], 0);
        if let Some(&count) = lock(&self.resident_clusters).get(&key) {
            return Ok(count);
        }
        let shape =
            Shape { grid: cluster.into(), block, cluster, shared_bytes, starts_early: false, is_cooperative: false };
        self.configure(&shape, |config| driver!(cuOccupancyMaxActiveClusters(&mut count, function.handle, config)))?;
        Ok(*lock(&self.resident_clusters).entry(key).or_insert(count as usize))
    }

    /// # Safety
    /// `parameters` must point to values of the kernel's parameters.
    pub unsafe fn launch(
        &self,
        function: Function,
        shape: &Shape,
        mut parameters: Vec<*mut c_void>,
        maps: &[TensorMap],
    ) -> Result<()> {
        // SAFETY: a `CUtensorMap` is plain data, so all zeros is valid.
        let mut encoded: [sys::CUtensorMap; MAX_TENSOR_MAPS] = unsafe { std::mem::zeroed() };
        self.configure(shape, |config| {
            maps.iter().zip(&mut encoded).try_for_each(|(map, encoded)| encode(map, encoded))?;
            // The tensor maps are the last parameter. If the kernel has none, the driver ignores the extra pointer.
            parameters.push(encoded.as_mut_ptr().cast());
            driver!(cuLaunchKernelEx(config, function.handle, parameters.as_mut_ptr(), null_mut()))
        })?;
        *lock(&self.last_kernel) = function.kernel;
        Ok(())
    }
}
