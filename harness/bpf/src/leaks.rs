//! Finds the kernel objects that outlive a test: BPF programs, links, maps and pins, and tracefs probes.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use libbpf_rs::{MapCore, MapHandle, libbpf_sys};

use crate::sys;

/// An object that nothing holds goes after a grace period or two. One that is here after this long is held.
const DYING: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq)]
enum Class {
    Program,
    Link,
    Map,
}

pub struct Inventory {
    objects: Vec<(Class, u32)>,
    /// Pins and probes, which nothing removes by itself.
    named: Vec<String>,
}

impl Inventory {
    pub fn take() -> Self {
        Self { objects: objects(), named: named() }
    }

    /// What is here now that was not then.
    pub fn leaks(&self) -> Vec<String> {
        let mut leaks = named();
        leaks.retain(|name| !self.named.contains(name));
        let patience = if leaks.is_empty() { DYING } else { DYING / 10 };
        let start = Instant::now();
        let new = loop {
            let mut new = objects();
            new.retain(|object| !self.objects.contains(object));
            if new.is_empty() || start.elapsed() > patience {
                break new;
            }
            sys::await_grace_period();
        };
        leaks.extend(new.into_iter().map(describe));
        leaks
    }
}

fn objects() -> Vec<(Class, u32)> {
    let ids = |class, next: unsafe extern "C" fn(u32, *mut u32) -> i32| {
        let after = move |id: &u32| {
            let mut found = 0;
            // SAFETY: the call writes one id.
            (unsafe { next(*id, &raw mut found) } == 0).then_some(found)
        };
        std::iter::successors(Some(0), after).skip(1).map(move |id| (class, id))
    };
    ids(Class::Program, libbpf_sys::bpf_prog_get_next_id)
        .chain(ids(Class::Link, libbpf_sys::bpf_link_get_next_id))
        .chain(ids(Class::Map, libbpf_sys::bpf_map_get_next_id))
        .collect()
}

fn describe((class, id): (Class, u32)) -> String {
    let program = || libbpf_rs::query::ProgInfoIter::default().find(|info| info.id == id);
    match class {
        Class::Program => {
            format!("program {}", program().map_or(id.to_string(), |info| info.name.to_string_lossy().into()))
        }
        Class::Link => format!("link {id}"),
        Class::Map => format!(
            "map {}",
            MapHandle::from_map_id(id).map_or(id.to_string(), |map| map.name().display().to_string())
        ),
    }
}

fn named() -> Vec<String> {
    let mut names = Vec::new();
    pins(Path::new("/sys/fs/bpf"), &mut names);
    let probes = sys::tracefs().and_then(|tracefs| fs::read_to_string(tracefs.join("dynamic_events")).ok());
    names.extend(probes.unwrap_or_default().lines().map(|probe| format!("tracefs probe {probe}")));
    names
}

fn pins(dir: &Path, names: &mut Vec<String>) {
    for entry in fs::read_dir(dir).into_iter().flatten().flatten() {
        match entry.file_type() {
            Ok(kind) if kind.is_dir() => pins(&entry.path(), names),
            // iproute2 makes some, and they hold nothing.
            Ok(kind) if kind.is_symlink() => {}
            _ => names.push(format!("pin {}", entry.path().display())),
        }
    }
}
