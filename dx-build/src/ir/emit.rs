//! Compiles the IR in the file `DX_IR` to the file `DX_PTX`, by the C interface of the LLVM that rustc has loaded.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::null_mut;

type Handle = *mut c_void;
type Text = *const c_char;

unsafe extern "C" {
    fn LLVMContextCreate() -> Handle;
    fn LLVMCreateMemoryBufferWithContentsOfFile(path: Text, buffer: &mut Handle, message: &mut Text) -> c_int;
    fn LLVMParseIRInContext(context: Handle, buffer: Handle, module: &mut Handle, message: &mut Text) -> c_int;
    fn LLVMGetTarget(module: Handle) -> Text;
    fn LLVMGetTargetFromTriple(triple: Text, target: &mut Handle, message: &mut Text) -> c_int;
    fn LLVMCreateTargetMachine(
        target: Handle,
        triple: Text,
        cpu: Text,
        features: Text,
        level: c_int,
        relocation: c_int,
        model: c_int,
    ) -> Handle;
    fn LLVMCreatePassBuilderOptions() -> Handle;
    fn LLVMRunPasses(module: Handle, passes: Text, machine: Handle, options: Handle) -> Handle;
    fn LLVMGetErrorMessage(error: Handle) -> Text;
    fn LLVMTargetMachineEmitToFile(
        machine: Handle,
        module: Handle,
        path: Text,
        kind: c_int,
        message: &mut Text,
    ) -> c_int;
}

const AGGRESSIVE: c_int = 3;
const DEFAULT: c_int = 0;
const ASSEMBLY: c_int = 0;

fn emit() -> Result<(), String> {
    let variable =
        |name| std::env::var_os(name).and_then(|value| CString::new(value.into_encoded_bytes()).ok()).ok_or(name);
    let (input, output, cpu) = (variable("DX_IR")?, variable("DX_PTX")?, variable("DX_CPU")?);
    let (mut buffer, mut module, mut target) = (null_mut(), null_mut(), null_mut());
    let mut message = c"".as_ptr();
    // SAFETY: each handle is used only after the call that makes it has succeeded. The handles are never freed, as
    // rustc exits soon afterwards.
    unsafe {
        let text = |message| CStr::from_ptr(message).to_string_lossy().into_owned();
        if LLVMCreateMemoryBufferWithContentsOfFile(input.as_ptr(), &mut buffer, &mut message) != 0
            || LLVMParseIRInContext(LLVMContextCreate(), buffer, &mut module, &mut message) != 0
            || LLVMGetTargetFromTriple(LLVMGetTarget(module), &mut target, &mut message) != 0
        {
            return Err(text(message));
        }
        let machine = LLVMCreateTargetMachine(
            target,
            LLVMGetTarget(module),
            cpu.as_ptr(),
            c"".as_ptr(),
            AGGRESSIVE,
            DEFAULT,
            DEFAULT,
        );
        let error = LLVMRunPasses(module, c"always-inline".as_ptr(), machine, LLVMCreatePassBuilderOptions());
        if !error.is_null() {
            return Err(text(LLVMGetErrorMessage(error)));
        }
        match LLVMTargetMachineEmitToFile(machine, module, output.as_ptr(), ASSEMBLY, &mut message) {
            0 => Ok(()),
            _ => Err(text(message)),
        }
    }
}
