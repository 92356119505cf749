//! Keeps a name that can move, such as a tag, on what it first led to.

use kernbed_messages::Result;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};

use crate::arch::Arch;
use crate::cache::Cache;
use crate::fingerprint;

const PREFIX: &str = "pin-";

/// What a name has led to. It stands until it is updated on purpose.
#[derive(Deserialize, Serialize)]
struct Pin<T> {
    spec: String,
    /// How the keys of its entries in the cache start.
    keys: Vec<String>,
    found: T,
}

/// What a name is to give.
#[derive(Clone, Copy)]
pub enum Purpose {
    Kernel,
    Root,
}

impl Purpose {
    /// What stands before such a name on a command line.
    pub fn flag(self) -> &'static str {
        match self {
            Self::Kernel => "",
            Self::Root => "--root ",
        }
    }
}

/// A name that can move.
pub struct Name {
    spec: String,
    /// What `kernbed kernel fetch` takes for it.
    arguments: String,
    /// The note that has its pin.
    note: String,
}

impl Name {
    /// `scope` is whatever else decides what it leads to, such as a mirror.
    pub fn new(purpose: Purpose, spec: impl ToString, arch: &Arch, scope: &[&str]) -> Self {
        let spec = spec.to_string();
        let key = fingerprint::key([purpose.flag(), &spec, arch.name].iter().chain(scope));
        let arguments = format!("{}{}{spec}", arch.flag(), purpose.flag());
        Self { spec, arguments, note: format!("{PREFIX}{key}") }
    }

    pub fn is_pinned(&self, cache: &Cache) -> bool {
        cache.recall::<Pin<IgnoredAny>>(&self.note).is_some()
    }

    /// Fetches what it is pinned to. Without a pin, or with `update`, it is looked up first. `keys_of` names the
    /// entries of the cache that the pin keeps from being collected.
    pub fn follow<F: DeserializeOwned + Serialize, T>(
        &self,
        cache: &Cache,
        update: bool,
        look_up: impl FnOnce() -> Result<F>,
        keys_of: impl FnOnce(&F) -> Vec<String>,
        fetch: impl FnOnce(&F) -> Result<T>,
    ) -> Result<T> {
        let pinned = || cache.recall::<Pin<F>>(&self.note).filter(|_| !update);
        let _only_us = pinned().is_none().then(|| cache.exclusive(&self.note)).transpose()?;
        if let Some(pin) = pinned() {
            let help = format!("`kernbed kernel fetch --update {}` takes the newest match", self.arguments);
            return fetch(&pin.found).map_err(|error| error.or_help(help));
        }
        let found = look_up()?;
        // Pinned only once it is here, so that a failed update leaves the old one working.
        let fetched = fetch(&found)?;
        cache.remember(&self.note, &Pin { spec: self.spec.clone(), keys: keys_of(&found), found })?;
        Ok(fetched)
    }
}

/// The names that lead to the entry `key`.
pub fn names_of(cache: &Cache, key: &str) -> Vec<String> {
    let mut pins = cache.recall_all::<Pin<IgnoredAny>>(PREFIX);
    pins.retain(|pin| pin.keys.iter().any(|start| key.starts_with(start)));
    pins.into_iter().map(|pin| pin.spec).collect()
}

#[cfg(test)]
mod tests {
    use kernbed_messages::Error;

    use super::*;
    use crate::cache::CacheSettings;

    #[test]
    fn a_name_moves_only_with_an_update_that_works_or_a_pin_that_cannot_be_read() {
        let dir = tempfile::tempdir().unwrap();
        let cache = Cache::open(&CacheSettings { dir: Some(dir.path().into()), limit_mib: 1 }).unwrap();
        let name = Name::new(Purpose::Kernel, "apt:6.1", Arch::HOST, &[]);
        let follow = |update, newest: &str| {
            let fetch =
                |key: &String| if key == "gone" { Err(Error::usage("gone")) } else { Ok(key.clone()) };
            name.follow(&cache, update, || Ok(newest.to_owned()), |key| vec![key.clone()], fetch).ok()
        };
        cache.remember(&name.note, &serde_json::json!({"spec": "apt:6.1", "found": "old"})).unwrap();
        assert!(!name.is_pinned(&cache));
        assert_eq!(follow(false, "first").unwrap(), "first");
        assert_eq!(follow(true, "gone"), None);
        assert_eq!(follow(false, "second").unwrap(), "first");
        assert_eq!(follow(true, "second").unwrap(), "second");
        assert_eq!(names_of(&cache, "second-with-a-compiler"), ["apt:6.1"]);
        assert!(names_of(&cache, "first").is_empty());
    }
}
