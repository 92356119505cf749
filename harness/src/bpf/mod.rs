//! What a test does with a BPF object: load it, attach it, run it, and read its maps and buffers.

mod event;
mod map;
mod plain;
mod reader;
mod run;
pub mod skeleton;
mod title;

pub use event::{Event, attach_all};
pub use map::TypedMap;
pub use plain::Plain;
pub use reader::BufferReader;
pub use run::{TestRun, rejection, test_run};
