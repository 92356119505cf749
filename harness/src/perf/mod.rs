//! Perf events: how to describe one, and the guard that owns it.

mod attr;
mod event;

pub use attr::PerfAttr;
pub use event::PerfEvent;
