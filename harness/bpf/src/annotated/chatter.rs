//! Collects what libbpf says.

use std::cell::RefCell;

use libbpf_rs::{PrintCallback, PrintLevel};

thread_local!(static SAID: RefCell<String> = const { RefCell::new(String::new()) });

/// Keeps libbpf's warnings back, as most loads here are meant to fail.
pub struct Chatter(Option<(PrintLevel, PrintCallback)>);

impl Chatter {
    pub fn collect() -> Self {
        let level = libbpf_rs::get_print().map_or(PrintLevel::Info, |(level, _)| level);
        SAID.take();
        Self(libbpf_rs::set_print(Some((level, |_, message| SAID.with_borrow_mut(|said| *said += &message)))))
    }

    pub fn take(&self) -> String {
        SAID.take()
    }
}

impl Drop for Chatter {
    fn drop(&mut self) {
        libbpf_rs::set_print(self.0);
    }
}
