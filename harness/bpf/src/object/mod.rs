//! What a test does with a BPF object: load it, attach it, run it, and read its maps and buffers.

mod event;
mod globals;
mod map;
mod reader;
mod run;
pub mod skeleton;
pub(crate) mod title;

pub use event::{Attached, Event, attach_all};
pub use globals::Globals;
pub use map::TypedMap;
pub use reader::BufferReader;
pub use run::{TestInput, TestRun, rejection, test_run};
