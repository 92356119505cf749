//! A map whose keys and values are Rust values.

use std::ffi::c_void;
use std::marker::PhantomData;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::ptr;

use libbpf_rs::{MapCore, libbpf_sys};

use crate::plain::{Plain, check_size};
use crate::sys;
use kernbed_agent::{During, Error, Result};

/// Reads and writes a map by the types of its key and value. It keeps the map alive.
///
/// ```text
/// let counts = TypedMap::<u32, u64>::new(&skel.maps.counts)?;
/// counts.set(7, 1)?;
/// ASSERT_EQ!(counts.get(7)?, Some(1));
/// ```
///
/// The key of a queue or a stack is `()`. A value that the kernel takes as a descriptor and gives
/// back as an id, as in a program array, is a `u32` or an `i32`.
#[derive(Debug)]
pub struct TypedMap<K, V> {
    fd: OwnedFd,
    name: String,
    /// For a map that has a value for each CPU, how many there are.
    cpus: Option<usize>,
    types: PhantomData<(K, V)>,
}

impl<K, V> AsFd for TypedMap<K, V> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

/// A map with no key wants no pointer to one.
fn address<T>(value: &T) -> *const c_void {
    if size_of::<T>() == 0 { ptr::null() } else { ptr::from_ref(value).cast() }
}

impl<K: Plain, V: Plain> TypedMap<K, V> {
    /// In a map that has a value for each CPU, each starts at a multiple of eight bytes.
    const STRIDE: usize = size_of::<V>().next_multiple_of(8);

    /// Fails unless the two types have the sizes of the map's key and value.
    #[track_caller]
    pub fn new(map: &impl MapCore) -> Result<Self> {
        let name = map.name().display().to_string();
        check_size::<K>(&format!("the key of {name}"), map.key_size() as usize, 0)?;
        check_size::<V>(&format!("the value of {name}"), map.value_size() as usize, 0)?;
        let cpus = map.map_type().is_percpu().then(libbpf_rs::num_possible_cpus).transpose()?;
        Ok(Self { fd: map.as_fd().try_clone_to_owned()?, name, cpus, types: PhantomData })
    }

    /// The value for `key`, if there is one.
    #[track_caller]
    pub fn get(&self, key: K) -> Result<Option<V>> {
        if self.cpus.is_some() {
            return Err(Error::msg(format_args!("{} has a value for each CPU; use get_per_cpu", self.name)));
        }
        Ok(self.read(libbpf_sys::bpf_map_lookup_elem, key)?.map(|values| values[0]))
    }

    /// Each CPU's value for `key`, if there are any. An ordinary map gives its one value.
    #[track_caller]
    pub fn get_per_cpu(&self, key: K) -> Result<Option<Vec<V>>> {
        self.read(libbpf_sys::bpf_map_lookup_elem, key)
    }

    /// Removes the value for `key` and gives it. From a queue or a stack, that is the next one.
    #[track_caller]
    pub fn take(&self, key: K) -> Result<Option<V>> {
        Ok(self.read(libbpf_sys::bpf_map_lookup_and_delete_elem, key)?.map(|values| values[0]))
    }

    /// Adds or replaces the value for `key`, on every CPU (`BPF_ANY`).
    #[track_caller]
    pub fn set(&self, key: K, value: V) -> Result<()> {
        self.update(key, value, libbpf_sys::BPF_ANY)
    }

    /// Adds a value, or fails with `EEXIST` (`BPF_NOEXIST`).
    #[track_caller]
    pub fn insert(&self, key: K, value: V) -> Result<()> {
        self.update(key, value, libbpf_sys::BPF_NOEXIST)
    }

    /// Replaces a value, or fails with `ENOENT` (`BPF_EXIST`).
    #[track_caller]
    pub fn replace(&self, key: K, value: V) -> Result<()> {
        self.update(key, value, libbpf_sys::BPF_EXIST)
    }

    /// Removes the value for `key`, or fails with `ENOENT`.
    #[track_caller]
    pub fn remove(&self, key: K) -> Result<()> {
        // SAFETY: the key has the size that `new` checked.
        self.check("deleting from", unsafe {
            libbpf_sys::bpf_map_delete_elem(self.fd.as_raw_fd(), address(&key))
        })
    }

    /// Every key, in the map's own order.
    #[track_caller]
    pub fn keys(&self) -> Result<Vec<K>> {
        let (mut keys, mut next) = (Vec::new(), vec![0u8; size_of::<K>()]);
        loop {
            let last = keys.last().map_or(ptr::null(), address);
            // SAFETY: both keys have the size that `new` checked.
            match unsafe {
                libbpf_sys::bpf_map_get_next_key(self.fd.as_raw_fd(), last, next.as_mut_ptr().cast())
            } {
                result if result == -libc::ENOENT => return Ok(keys),
                result => self.check("listing", result)?,
            }
            keys.push(K::from_bytes(&next));
        }
    }

    #[track_caller]
    fn check(&self, doing: &str, result: i32) -> Result<()> {
        sys::check(result).map(drop).during(format_args!("{doing} {}", self.name))
    }

    fn buffer(&self) -> Vec<u8> {
        vec![0; Self::STRIDE * self.cpus.unwrap_or(1)]
    }

    #[track_caller]
    fn read(
        &self,
        call: unsafe extern "C" fn(i32, *const c_void, *mut c_void) -> i32,
        key: K,
    ) -> Result<Option<Vec<V>>> {
        let mut buffer = self.buffer();
        // SAFETY: the key and the buffer have the sizes that `new` checked.
        let result = unsafe { call(self.fd.as_raw_fd(), address(&key), buffer.as_mut_ptr().cast()) };
        if result == -libc::ENOENT {
            return Ok(None);
        }
        self.check("looking in", result)?;
        let value = |cpu| V::from_bytes(&buffer[cpu * Self::STRIDE..][..size_of::<V>()]);
        Ok(Some((0..self.cpus.unwrap_or(1)).map(value).collect()))
    }

    #[track_caller]
    fn update(&self, key: K, value: V, flags: u32) -> Result<()> {
        let mut buffer = self.buffer();
        // SAFETY: each copy lies within the buffer, which only the kernel then reads, and the key and
        // the buffer have the sizes that `new` checked.
        let result = unsafe {
            for cpu in 0..self.cpus.unwrap_or(1) {
                buffer.as_mut_ptr().add(cpu * Self::STRIDE).cast::<V>().write_unaligned(value);
            }
            libbpf_sys::bpf_map_update_elem(
                self.fd.as_raw_fd(),
                address(&key),
                buffer.as_ptr().cast(),
                flags.into(),
            )
        };
        self.check("updating", result)
    }
}
