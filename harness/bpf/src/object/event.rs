//! Attaches a whole object, and leads from each of its events back to it.

use std::ffi::OsString;
use std::ops::{Deref, DerefMut};
use std::rc::Rc;

use libbpf_rs::skel::Skel;
use libbpf_rs::{Link, Map, MapCore, Program};

use super::title;
use crate::kprobe::NO_SUCH_FUNCTION;
use kernbed_agent::{During, Result};

/// One attached program. It keeps the object that it came from loaded, and dropping it detaches
/// the program.
#[must_use = "dropping this detaches the program"]
pub struct Event<S> {
    _link: Link,
    name: OsString,
    skeleton: Rc<S>,
}

/// A skeleton whose programs are attached, which can be used as the skeleton itself.
#[must_use = "dropping this detaches the programs"]
pub struct Attached<S> {
    links: Vec<(OsString, Link)>,
    skeleton: S,
}

/// Attaches each program of a skeleton where its section title says. A program whose title starts
/// with `!` stays loaded and is not attached.
///
/// If one cannot be attached, none is, and the error names it.
#[track_caller]
pub fn attach_all<S: Skel<'static>>(skeleton: S) -> Result<Attached<S>> {
    let mut links = Vec::new();
    for program in skeleton.object().progs_mut() {
        let (name, title) = (program.name(), program.section());
        if program.autoload() && title::unattached(title).is_none() {
            let is_kprobe =
                ["kprobe", "kretprobe"].iter().any(|kind| title.to_string_lossy().starts_with(kind));
            let link = program
                .attach()
                .during(format_args!("attaching {} to {}", name.display(), title.display()))
                .map_err(
                    |error| if is_kprobe { error.meaning(libc::ENOENT, NO_SUCH_FUNCTION) } else { error },
                )?;
            links.push((name.into(), link));
        }
    }
    Ok(Attached { links, skeleton })
}

impl<S> Attached<S> {
    /// An event for each attached program, in the object's order. The object stays loaded while one is left.
    #[must_use = "dropping these detaches the programs"]
    pub fn into_events(self) -> Vec<Event<S>> {
        let skeleton = Rc::new(self.skeleton);
        self.links
            .into_iter()
            .map(|(name, link)| Event { _link: link, name, skeleton: skeleton.clone() })
            .collect()
    }
}

impl<S> Deref for Attached<S> {
    type Target = S;

    fn deref(&self) -> &S {
        &self.skeleton
    }
}

impl<S> DerefMut for Attached<S> {
    fn deref_mut(&mut self) -> &mut S {
        &mut self.skeleton
    }
}

impl<S: Skel<'static>> Event<S> {
    /// The program that this event runs.
    pub fn program(&self) -> Program<'_> {
        self.programs().find(|program| program.name() == self.name).expect("an object keeps its programs")
    }

    /// Every program of its object, attached or not.
    pub fn programs(&self) -> impl Iterator<Item = Program<'_>> {
        self.skeleton.object().progs()
    }

    /// The program of its object that has this name, or else this section title.
    pub fn find_program(&self, name_or_title: &str) -> Option<Program<'_>> {
        let named = self.programs().find(|program| program.name() == name_or_title);
        named.or_else(|| self.programs().find(|program| program.section() == name_or_title))
    }

    /// The map of its object that has this name.
    pub fn find_map(&self, name: &str) -> Option<Map<'_>> {
        self.skeleton.object().maps().find(|map| map.name() == name)
    }

    /// The skeleton of its object, with the maps and the global variables by name.
    pub fn skeleton(&self) -> &S {
        &self.skeleton
    }
}
