//! Notes in the cache that hold until the host restarts. By then its CPU and its programs may have changed.

use kernbed_kernels::cache::Cache;
use kernbed_kernels::fingerprint::host_boot;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub fn recall<T: DeserializeOwned>(cache: &Cache, name: &str) -> Option<T> {
    let (boot, value): (String, T) = cache.recall(name)?;
    (boot == host_boot()).then_some(value)
}

/// Failing to note something only means finding it out again.
pub fn remember(cache: &Cache, name: &str, value: impl Serialize) {
    let _ = cache.remember(name, &(host_boot(), value));
}
