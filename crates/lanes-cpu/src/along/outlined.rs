//! Runs the parts of a loop that has been [outlined](lanes_compiler::passes::outline_loops), on all threads that help.

use std::sync::atomic::{AtomicBool, Ordering};

use lanes_compiler::ir::ArrayId;
use lanes_compiler::passes::Outlined;
use lanes_routines::Helpers;

use super::Layout;
use crate::job::Job;
use crate::machine::{Binding, ElementCode, Running};
use crate::workspace::{ALIGNMENT, aligned, try_zeroed};
use crate::{Error, Level};

pub struct LoopCode {
    outlined: Outlined,
    layout: Layout,
    pub code: ElementCode,
}

impl LoopCode {
    pub fn new(mut outlined: Outlined, level: Level) -> Option<Self> {
        let layout = Layout::of_element(&outlined.program);
        let (code, _) = ElementCode::compile(&outlined.program, &layout, None, level)?;
        outlined.program.body = Vec::new();
        Some(Self { outlined, layout, code })
    }

    /// `layout` is that of the element.
    pub fn run(&self, element: &mut Running, layout: &Layout, job: &Job, helpers: &dyn Helpers) -> Result<(), Error> {
        let (lender, lacks_memory) = (element.lend(), AtomicBool::new(false));
        helpers.share(self.outlined.parts, &|part| {
            let Ok(mut frame) = try_zeroed::<u8>(self.code.bytes() + ALIGNMENT) else {
                return lacks_memory.store(true, Ordering::Relaxed);
            };
            let number = (part as i32).to_ne_bytes();
            let binding = |&id: &ArrayId| match id == self.outlined.part {
                true => Binding::Read(&number),
                false => lender.array(layout.sites[id.0], self.outlined.program.array(id)),
            };
            // It ends early only if the call is stopped, which the element then sees too.
            self.code.start(aligned(&mut frame), job.stop, self.layout.buffers.iter().map(binding)).resume();
        });
        if lacks_memory.into_inner() { Err(Error::OutOfMemory { bytes: self.code.bytes() }) } else { Ok(()) }
    }
}
