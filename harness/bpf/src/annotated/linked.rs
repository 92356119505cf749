//! The annotated objects that `kernbed-build` has linked into this executable.

pub struct Linked {
    pub name: &'static str,
    /// Where it was built.
    pub path: &'static str,
    pub bytes: &'static [u8],
}

/// The three fields of [`Linked`], as `kernbed-build` writes them.
type Entry = [&'static [u8]; 3];

// Without an entry there would be no section, and so no symbols for its ends.
#[used]
#[unsafe(link_section = "kernbed_annotated_v1")]
static NONE: Entry = [&[]; 3];

unsafe extern "Rust" {
    static __start_kernbed_annotated_v1: Entry;
    static __stop_kernbed_annotated_v1: Entry;
}

pub fn all() -> impl Iterator<Item = Linked> {
    let (start, stop) = (&raw const __start_kernbed_annotated_v1, &raw const __stop_kernbed_annotated_v1);
    let count = (stop.addr() - start.addr()) / size_of::<Entry>();
    std::hint::black_box(&NONE);
    // SAFETY: the linker lays the entries end to end between the two symbols, and nothing changes them.
    let entries = unsafe { std::slice::from_raw_parts(std::hint::black_box(start), count) };
    let text = |bytes| str::from_utf8(bytes).unwrap_or_default();
    let linked = move |[name, path, bytes]: &Entry| Linked { name: text(name), path: text(path), bytes };
    entries.iter().map(linked).filter(|linked| !linked.name.is_empty())
}
