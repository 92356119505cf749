//! Keeps a name that can move, such as a tag, on what it first led to.

use kernbed_messages::{Error, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::cache::Cache;
use crate::fingerprint;

const PREFIX: &str = "pin-";

/// What a name has led to. It stands until it is updated on purpose.
#[derive(Clone, Deserialize, Serialize)]
pub struct Pin<T> {
    pub spec: String,
    /// The key of its entry in the cache.
    pub entry: String,
    pub found: T,
}

/// The name of the note for a pin that `parts` determine.
pub fn note(parts: &[&str]) -> String {
    format!("{PREFIX}{}", fingerprint::key(parts))
}

/// The names that lead to the entry `key`.
pub fn names_of(cache: &Cache, key: &str) -> Vec<String> {
    let pins = cache.recall_all::<Pin<serde::de::IgnoredAny>>(PREFIX);
    pins.into_iter().filter(|pin| pin.entry == key).map(|pin| pin.spec).collect()
}

/// Fetches what the note has. Without a note, or with `update`, the name is looked up first. `how_to_update` is
/// what `kernbed kernel fetch --update` takes for it.
pub fn follow<P: Clone + DeserializeOwned + Serialize, T>(
    cache: &Cache,
    note: &str,
    update: bool,
    how_to_update: &str,
    look_up: impl FnOnce() -> Result<P>,
    fetch: impl FnOnce(P) -> Result<T>,
) -> Result<T> {
    let pinned = || cache.recall::<P>(note).filter(|_| !update);
    let gone = |error: Error| {
        error.or_help(format_args!("`kernbed kernel fetch --update {how_to_update}` takes the newest match"))
    };
    if let Some(pin) = pinned() {
        return fetch(pin).map_err(gone);
    }
    let _only_us = cache.exclusive(note)?;
    if let Some(pin) = pinned() {
        return fetch(pin).map_err(gone);
    }
    let pin = look_up()?;
    // Pinned only once it is here, so that a failed update leaves the old one working.
    let fetched = fetch(pin.clone())?;
    cache.remember(note, &pin).map(|()| fetched)
}
