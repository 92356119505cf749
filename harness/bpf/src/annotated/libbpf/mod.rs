//! libbpf behind a table of its functions, so that a kernel tree's own can stand in for the one that is linked.
//!
//! A tree's selftests use what only its libbpf knows. libbpf-rs is bound to the linked one, so the few calls
//! that annotated objects need are wrapped here.

mod object;
mod types;

use std::ffi::{c_char, c_int, c_void};
use std::path::Path;

use kernbed_agent::{Error, Result};
use libbpf_rs::libbpf_sys::{
    self, bpf_insn, bpf_line_info, bpf_link, bpf_map, bpf_object, bpf_object_open_opts, bpf_program, btf,
    btf_ext, btf_type, libbpf_print_fn_t, size_t,
};

pub use self::object::{Map, Object, Program, SourceLine};
pub use self::types::{Type, Types};

macro_rules! functions {
    ($($name:ident($($parameter:ty),*) $(-> $result:ty)?;)*) => {
        #[allow(non_snake_case, reason = "these are libbpf's names")]
        pub struct Libbpf {
            $($name: unsafe extern "C" fn($($parameter),*) $(-> $result)?,)*
            is_linked: bool,
        }

        static LINKED: Libbpf = Libbpf { $($name: libbpf_sys::$name,)* is_linked: true };

        fn look_up(library: &'static libloading::Library) -> Result<Libbpf, libloading::Error> {
            // SAFETY: libbpf never changes a function's type, and the table above holds each against its header.
            unsafe { Ok(Libbpf { $($name: *library.get(stringify!($name).as_bytes())?,)* is_linked: false }) }
        }
    };
}

functions! {
    libbpf_set_print(libbpf_print_fn_t) -> libbpf_print_fn_t;
    bpf_object__open_mem(*const c_void, size_t, *const bpf_object_open_opts) -> *mut bpf_object;
    bpf_object__prepare(*mut bpf_object) -> c_int;
    bpf_object__load(*mut bpf_object) -> c_int;
    bpf_object__close(*mut bpf_object);
    bpf_object__btf(*const bpf_object) -> *mut btf;
    bpf_object__next_program(*const bpf_object, *mut bpf_program) -> *mut bpf_program;
    bpf_object__next_map(*const bpf_object, *const bpf_map) -> *mut bpf_map;
    bpf_program__name(*const bpf_program) -> *const c_char;
    bpf_program__section_name(*const bpf_program) -> *const c_char;
    bpf_program__type(*const bpf_program) -> u32;
    bpf_program__expected_attach_type(*const bpf_program) -> u32;
    bpf_program__autoload(*const bpf_program) -> bool;
    bpf_program__fd(*const bpf_program) -> c_int;
    bpf_program__flags(*const bpf_program) -> u32;
    bpf_program__set_flags(*mut bpf_program, u32) -> c_int;
    bpf_program__set_autoload(*mut bpf_program, bool) -> c_int;
    bpf_program__set_log_level(*mut bpf_program, u32) -> c_int;
    bpf_program__set_log_buf(*mut bpf_program, *mut c_char, size_t) -> c_int;
    bpf_program__set_attach_target(*mut bpf_program, c_int, *const c_char) -> c_int;
    bpf_program__insns(*const bpf_program) -> *const bpf_insn;
    bpf_program__insn_cnt(*const bpf_program) -> size_t;
    bpf_program__line_info(*const bpf_program) -> *mut bpf_line_info;
    bpf_program__line_info_cnt(*const bpf_program) -> u32;
    bpf_program__attach(*const bpf_program) -> *mut bpf_link;
    bpf_program__attach_kprobe(*const bpf_program, bool, *const c_char) -> *mut bpf_link;
    bpf_link__destroy(*mut bpf_link) -> c_int;
    bpf_map__name(*const bpf_map) -> *const c_char;
    bpf_map__type(*const bpf_map) -> u32;
    bpf_map__map_flags(*const bpf_map) -> u32;
    bpf_map__max_entries(*const bpf_map) -> u32;
    bpf_map__set_max_entries(*mut bpf_map, u32) -> c_int;
    bpf_map__value_size(*const bpf_map) -> u32;
    bpf_map__set_value_size(*mut bpf_map, u32) -> c_int;
    bpf_map__autocreate(*const bpf_map) -> bool;
    bpf_map__set_autocreate(*mut bpf_map, bool) -> c_int;
    bpf_map__set_pin_path(*mut bpf_map, *const c_char) -> c_int;
    bpf_map__inner_map(*mut bpf_map) -> *mut bpf_map;
    bpf_map__is_internal(*const bpf_map) -> bool;
    bpf_map__btf_value_type_id(*const bpf_map) -> u32;
    bpf_map__initial_value(*const bpf_map, *mut size_t) -> *mut c_void;
    bpf_map__attach_struct_ops(*const bpf_map) -> *mut bpf_link;
    btf__parse(*const c_char, *mut *mut btf_ext) -> *mut btf;
    btf__type_cnt(*const btf) -> u32;
    btf__type_by_id(*const btf, u32) -> *const btf_type;
    btf__name_by_offset(*const btf, u32) -> *const c_char;
    btf__add_func_proto(*mut btf, c_int) -> c_int;
    btf__add_func_param(*mut btf, *const c_char, c_int) -> c_int;
    btf__free(*mut btf);
}

impl Libbpf {
    /// The shared library at `path`, which stays loaded, or else the one that is linked.
    pub fn get(path: Option<&Path>) -> Result<&'static Self> {
        let Some(path) = path else { return Ok(&LINKED) };
        // SAFETY: libbpf runs no code as it is loaded.
        let library = unsafe { libloading::Library::new(path) };
        let table = library.and_then(|library| look_up(Box::leak(library.into())));
        let table =
            table.map_err(|cause| Error::msg(format_args!("cannot load the tree's libbpf: {cause}")))?;
        Ok(Box::leak(table.into()))
    }

    /// Sends its messages where those of the linked one go.
    fn share_printer(&self) {
        // SAFETY: the calls only swap a pointer to a function of libbpf-rs's.
        unsafe {
            let printer = libbpf_sys::libbpf_set_print(None);
            libbpf_sys::libbpf_set_print(printer);
            (self.libbpf_set_print)(printer);
        }
    }
}

/// # Safety
///
/// `text` is null or a C string.
unsafe fn text_at(text: *const c_char) -> String {
    if text.is_null() {
        return String::new();
    }
    // SAFETY: the caller's promise.
    unsafe { std::ffi::CStr::from_ptr(text) }.to_string_lossy().into()
}
