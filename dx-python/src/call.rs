//! One call of an operator: checks its tensors, runs it, and turns each failure into an exception.

use crate::allocator::CallersAllocator;
use crate::convert::{Exporter, Outcome, Tensors, View, view_of};
use crate::library::Library;
use crate::signature::{Parameter, Signature};
use crate::streams::device_in;
use crate::tensor::Tensor;
use dx::{Device, Error};
use pyo3::exceptions::{PyException, PyMemoryError, PyRuntimeError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

/// The tensors of a call, with an entry for each parameter.
struct Arguments {
    signature: &'static Signature,
    tensors: Vec<Option<Tensor>>,
}

pub struct Call<'py> {
    arguments: Arguments,
    instance: usize,
    library: Library<'py>,
    device: Device,
    allocator: Arc<CallersAllocator>,
}

impl<'py> Call<'py> {
    /// `objects` has an entry for each parameter, which is `None` unless it is a tensor.
    pub fn new(instances: &[&'static Signature], objects: &[Option<&Bound<'py, PyAny>>]) -> PyResult<Self> {
        let Signature { name, .. } = instances[0];
        let first = objects.iter().flatten().next();
        let first = first.ok_or_else(|| PyTypeError::new_err(format!("{name}: pass at least one tensor")))?;
        let (library, mut arguments) = Arguments::import(instances[0], objects)?;
        let instance = arguments.choose(instances)?;
        arguments.signature = instances[instance];
        arguments.check()?;
        for (parameter, object) in arguments.signature.parameters.iter().zip(objects) {
            object.filter(|_| parameter.writes()).map_or(Ok(()), |object| library.note_write(object))?;
        }

        let gpu = arguments.given().find_map(|(_, tensor)| tensor.gpu);
        let stream = gpu.map(|gpu| library.stream(gpu)).transpose()?;
        let device = match gpu.zip(stream.as_ref()) {
            // SAFETY: the allocator below keeps the stream alive, and the device is used only with it.
            Some((gpu, (handle, _))) => unsafe { device_in(gpu, *handle) },
            None => Device::cpu().with_sm_from_env(),
        };
        let device = device.map_err(|error| arguments.exception(error.into(), None))?;
        let allocator = Arc::new(CallersAllocator::new(&library, first, gpu, stream.map(|(_, stream)| stream))?);
        Ok(Self { arguments, instance, library, device: device.with_allocator(allocator.clone()), allocator })
    }

    /// The first of the instances that takes the tensors' dtypes.
    pub fn instance(&self) -> usize {
        self.instance
    }

    /// # Safety
    /// `V` must be that parameter's type in [`Self::instance`]. Only a `&mut` parameter's view may be written.
    pub unsafe fn view<V: View>(&self, parameter: usize) -> PyResult<Option<V>> {
        // SAFETY: `new` has checked the tensor against that parameter, and has chosen the tensor's device and stream.
        let view = self.arguments.tensors[parameter].as_ref().map(|tensor| unsafe { view_of(&self.device, tensor) });
        view.transpose().map_err(|error| self.arguments.exception(error.into(), None))
    }

    pub fn run<O: Outcome>(self, function: impl FnOnce() -> O + Send) -> PyResult<Bound<'py, PyAny>> {
        let Self { arguments, library, device, allocator, .. } = self;
        let py = library.0.py();
        let outcome = py.detach(|| {
            let outcome = catch_unwind(AssertUnwindSafe(|| function().into_result()));
            let waited = if allocator.must_wait() { device.synchronize() } else { Ok(()) };
            outcome.map(|result| result.and_then(|value| Ok(waited.map(|()| value)?)))
        });
        let failure = match allocator.end() {
            // A function may recover from a failed allocation, but it must not swallow a KeyboardInterrupt.
            Some(failure) if !failure.is_instance_of::<PyException>(py) => return Err(failure),
            failure => failure,
        };
        let result = outcome.map_err(|panic| PyRuntimeError::new_err(arguments.report(&panic_message(&*panic))))?;
        let exporter = Exporter { library: &library, allocator: &allocator };
        result.and_then(|value| value.export(&exporter)).map_err(|error| arguments.exception(error, failure))
    }
}

fn panic_message(panic: &dyn Any) -> String {
    let text = panic.downcast_ref::<&str>().copied().or(panic.downcast_ref::<String>().map(String::as_str));
    format!("it panicked: {}", text.unwrap_or("with no message"))
}

impl Arguments {
    /// At least one of `objects` must be `Some`.
    fn import<'py>(
        signature: &'static Signature,
        objects: &[Option<&Bound<'py, PyAny>>],
    ) -> PyResult<(Library<'py>, Self)> {
        let mut first: Option<(Library, &str)> = None;
        let kind = objects.iter().flatten().next().map(|first| first.get_type());
        let mut import = |parameter: &'static Parameter, object: &Bound<'py, PyAny>| {
            let library = match &first {
                Some((library, _)) if kind.as_ref().is_some_and(|kind| object.is_exact_instance(kind)) => {
                    library.clone()
                }
                _ => Library::of(object)?,
            };
            let is_first = first.is_none();
            let (expected, name) = first.get_or_insert_with(|| (library.clone(), parameter.name));
            if !library.0.is(&expected.0) {
                let message = format!("it is {}'s, but `{name}` is {}'s", library.name()?, expected.name()?);
                return Err(PyTypeError::new_err(message));
            }
            Tensor::new(&library.lend(object, parameter.writes(), is_first)?, parameter.writes())
        };
        let mut tensors = Vec::with_capacity(objects.len());
        for (parameter, object) in signature.parameters.iter().zip(objects) {
            let tensor = object.map(|object| {
                import(parameter, object).map_err(|cause| refusal(object.py(), signature.name, parameter.name, cause))
            });
            tensors.push(tensor.transpose()?);
        }
        Ok((first.expect("there is a tensor").0, Self { signature, tensors }))
    }

    fn given(&self) -> impl Iterator<Item = (&Parameter, &Tensor)> {
        self.given_to(self.signature)
    }

    fn given_to(&self, instance: &'static Signature) -> impl Iterator<Item = (&Parameter, &Tensor)> {
        instance
            .parameters
            .iter()
            .zip(&self.tensors)
            .filter_map(|(parameter, tensor)| Some(parameter).zip(tensor.as_ref()))
    }

    fn choose(&self, instances: &[&'static Signature]) -> PyResult<usize> {
        let misfits =
            |instance| self.given_to(instance).filter(|(parameter, tensor)| !parameter.takes_dtype_of(tensor));
        instances.iter().position(|instance| misfits(instance).next().is_none()).ok_or_else(|| {
            let demand =
                |(one, _): (&Parameter, _)| format!("`{}` must be {}", one.name, one.dtype().unwrap_or_default());
            let ways = instances.iter().map(|instance| Vec::from_iter(misfits(instance).map(demand)).join(" and "));
            PyTypeError::new_err(self.report(&Vec::from_iter(ways).join(", or else ")))
        })
    }

    fn check(&self) -> PyResult<()> {
        let refuse = |problem: String| Err(PyValueError::new_err(self.report(&problem)));
        for (index, (parameter, tensor)) in self.given().enumerate() {
            if let Some(objection) = parameter.objection(tensor) {
                return refuse(format!("`{}` must {objection}", parameter.name));
            }
            for (earlier, other) in self.given().take(index) {
                let both = || format!("`{}` and `{}`", earlier.name, parameter.name);
                if tensor.gpu != other.gpu {
                    return refuse(format!("{} must lie on the same device", both()));
                }
                if (parameter.writes() || earlier.writes()) && tensor.may_overlap(other) {
                    return refuse(format!("{} must not share memory, because the function writes one", both()));
                }
            }
        }
        Ok(())
    }

    /// dx's own errors do not know the Python names, so every message ends with a list of the call's tensors.
    fn report(&self, problem: &str) -> String {
        let lines = self.given().map(|(parameter, tensor)| format!("\n  `{}` is {tensor}", parameter.name));
        format!("{}: {problem}{}", self.signature.name, String::from_iter(lines))
    }

    /// `failure` is the exception from a failed allocation, which is raised for `Error::OutOfMemory`.
    fn exception(&self, error: anyhow::Error, failure: Option<PyErr>) -> PyErr {
        let error = match error.downcast::<PyErr>() {
            Ok(raised) => return raised,
            Err(error) => error,
        };
        let message = self.report(&format!("{error:#}"));
        match error.downcast_ref::<Error>() {
            Some(Error::OutOfMemory { .. }) => failure.unwrap_or_else(|| PyMemoryError::new_err(message)),
            Some(
                Error::Fault(_)
                | Error::Driver { .. }
                | Error::NoDriver
                | Error::NoGpu { .. }
                | Error::GpuTooOld { .. }
                | Error::NoInstance { .. }
                | Error::NotBuilt { .. }
                | Error::Stack { .. },
            ) => PyRuntimeError::new_err(message),
            _ => PyValueError::new_err(message),
        }
    }
}

/// Adds the function's and the parameter's names to the exception from a tensor that could not be imported.
fn refusal(py: Python, function: &str, parameter: &str, cause: PyErr) -> PyErr {
    let message = format!("{function}: `{parameter}` cannot be passed: {}", cause.value(py));
    match () {
        () if !cause.is_instance_of::<PyException>(py) => cause,
        () if cause.is_instance_of::<PyValueError>(py) => PyValueError::new_err(message),
        () => PyTypeError::new_err(message),
    }
}
