//! What the agent needs of BPF, of which it knows nothing itself.

use std::process::Command;

use kernbed_protocol::AnnotatedObject;

use crate::error::Result;

pub trait Toolkit {
    /// How many annotated objects are linked into this executable.
    fn count_linked_objects(&self) -> usize;

    /// In a test's process: runs the linked object of this name, if there is one.
    fn run_linked_object(&self, name: &str) -> Option<Result<()>>;

    /// In a test's process: runs the object in a file.
    fn run_object(&self, object: &AnnotatedObject) -> Result<()>;

    /// In a test's process: runs a program, and judges the BPF programs that it loads.
    fn run_loader(&self, command: Command) -> Result<()>;

    /// In a test's process, before the test.
    fn set_verbosity(&self, verbosity: u8);

    /// Begins to capture every packet in the kernel. What it returns gives those since its last call, as a file.
    fn capture_packets(&self) -> Result<Box<dyn FnMut() -> Vec<u8>>>;

    /// Takes stock of the kernel's objects. What it returns names those that have come since, and stayed.
    fn watch_for_leaks(&self) -> Box<dyn FnOnce() -> Vec<String>>;
}
