//! What this crate does for the agent.

use std::process::Command;

use kernbed_agent::{AnnotatedObject, Error, Result, Toolkit};

use crate::annotated;
use crate::capture::Capture;
use crate::leaks::Inventory;

pub struct BpfToolkit;

impl Toolkit for BpfToolkit {
    fn count_linked_objects(&self) -> usize {
        annotated::linked::all().count()
    }

    fn run_linked_object(&self, name: &str) -> Option<Result<()>> {
        let linked = annotated::linked::all().find(|linked| linked.name == name)?;
        let object = AnnotatedObject {
            path: linked.path.into(),
            name: name.into(),
            strict: true,
            ..AnnotatedObject::default()
        };
        Some(annotated::run(&object, linked.bytes))
    }

    fn run_object(&self, object: &AnnotatedObject) -> Result<()> {
        annotated::run_file(object)
    }

    fn run_loader(&self, command: Command) -> Result<()> {
        annotated::tool::run(command).map_err(Error::nowhere)
    }

    fn set_verbosity(&self, verbosity: u8) {
        if verbosity >= 2 {
            libbpf_rs::set_print(Some((libbpf_rs::PrintLevel::Debug, |_, message| eprint!("{message}"))));
        }
    }

    fn capture_packets(&self) -> Result<Box<dyn FnMut() -> Vec<u8>>> {
        let capture = Capture::begin()?;
        Ok(Box::new(move || capture.take()))
    }

    fn watch_for_leaks(&self) -> Box<dyn FnOnce() -> Vec<String>> {
        let before = Inventory::take();
        Box::new(move || before.leaks())
    }
}
