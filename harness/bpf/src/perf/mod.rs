//! Perf events: how to describe one, and the guard that owns it.

mod attr;
mod event;
mod samples;

pub use attr::PerfAttr;
pub use event::PerfEvent;
pub use samples::SampleBuffer;
