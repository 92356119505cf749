//! The types of an object, as Documentation/bpf/btf.rst lays them out.

use std::ffi::CString;
use std::marker::PhantomData;
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::{self, NonNull};

use kernbed_agent::{During, Result};
use libbpf_rs::btf::BtfKind;
use libbpf_rs::libbpf_sys::{bpf_btf_info, btf, btf__load_from_kernel_by_id};
use nix::errno::Errno;

use super::{Libbpf, text_at};
use crate::sys;

pub struct Types<'a> {
    lib: &'static Libbpf,
    raw: NonNull<btf>,
    is_owned: bool,
    object: PhantomData<&'a ()>,
}

/// A copy of one type.
pub struct Type {
    pub id: u32,
    pub kind: BtfKind,
    pub name: String,
    /// Which of the two it is depends on the kind.
    pub size_or_type: u32,
    /// The words that follow it, for the kinds whose words we read.
    pub rest: Vec<u32>,
}

impl Types<'_> {
    /// # Safety
    ///
    /// `raw` is of `lib`, and outlives the result.
    pub(super) unsafe fn borrow(lib: &'static Libbpf, raw: NonNull<btf>) -> Self {
        Self { lib, raw, is_owned: false, object: PhantomData }
    }

    /// Those that the kernel has under this descriptor.
    pub fn of_loaded(btf: BorrowedFd) -> Option<Self> {
        let mut info = bpf_btf_info::default();
        sys::bpf_info(btf, &mut info).ok()?;
        // SAFETY: the call gives null, or a BTF that is ours to free.
        let raw = NonNull::new(unsafe { btf__load_from_kernel_by_id(info.id) })?;
        Some(Self { lib: &super::LINKED, raw, is_owned: true, object: PhantomData })
    }

    pub fn text(&self, offset: u32) -> String {
        // SAFETY: the call gives null or a C string.
        unsafe { text_at((self.lib.btf__name_by_offset)(self.raw.as_ptr(), offset)) }
    }

    /// `None` too for a kind that is newer than we are.
    pub fn get(&self, id: u32) -> Option<Type> {
        // SAFETY: the call gives null or a type, which starts with three words.
        let (start, &[name, info, size_or_type]) = unsafe {
            let start = (self.lib.btf__type_by_id)(self.raw.as_ptr(), id).cast::<[u32; 3]>();
            (start, start.as_ref()?)
        };
        let (kind, count) = (BtfKind::try_from(info >> 24 & 0x1f).ok()?, (info & 0xffff) as usize);
        let words = match kind {
            BtfKind::DeclTag => 1,
            BtfKind::FuncProto => 2 * count,
            BtfKind::DataSec | BtfKind::Struct => 3 * count,
            _ => 0,
        };
        // SAFETY: libbpf has checked that so many words follow a type of that kind.
        let rest = unsafe { std::slice::from_raw_parts(start.add(1).cast::<u32>(), words) }.to_vec();
        Some(Type { id, kind, name: self.text(name), size_or_type, rest })
    }

    pub fn of_kind(&self, kind: BtfKind) -> impl Iterator<Item = Type> {
        // SAFETY: the call reads a number.
        let count = unsafe { (self.lib.btf__type_cnt)(self.raw.as_ptr()) };
        (1..count).filter_map(|id| self.get(id)).filter(move |found| found.kind == kind)
    }

    /// What is left of a type without its typedefs, `const` and the like.
    pub fn bare(&self, id: u32) -> Option<Type> {
        use BtfKind::{Const, Restrict, TypeTag, Typedef, Volatile};
        let is_a_wrapper =
            |found: &Type| matches!(found.kind, Const | Restrict | TypeTag | Typedef | Volatile);
        // A damaged object may have them in a circle.
        let mut chain = std::iter::successors(self.get(id), |found| self.get(found.size_or_type)).take(32);
        chain.find(|found| !is_a_wrapper(found))
    }

    /// What the first parameter of a function points to.
    pub fn context_of(&self, function: &str) -> Option<Type> {
        let prototype = self.get(self.of_kind(BtfKind::Func).find(|it| it.name == function)?.size_or_type)?;
        let pointer = self.bare(*prototype.rest.get(1)?).filter(|it| it.kind == BtfKind::Ptr)?;
        self.bare(pointer.size_or_type)
    }

    /// clang leaves the parameters of a naked function without names. This takes them from the function of the
    /// same name in the object `donor`.
    pub fn name_parameters_as_in(&self, donor: &Path) -> Result<()> {
        let path = CString::new(donor.as_os_str().as_bytes())?;
        // SAFETY: the call reads a C string, and gives null or a BTF that is ours to free.
        let raw = NonNull::new(unsafe { (self.lib.btf__parse)(path.as_ptr(), ptr::null_mut()) });
        let raw =
            raw.ok_or_else(Errno::last).during(format_args!("reading the BTF of {}", donor.display()))?;
        let donor = Types { lib: self.lib, raw, is_owned: true, object: PhantomData };
        for function in self.of_kind(BtfKind::Func).collect::<Vec<_>>() {
            let twin = donor.of_kind(BtfKind::Func).find(|twin| twin.name == function.name);
            let (own, named) =
                (self.get(function.size_or_type), twin.and_then(|twin| donor.get(twin.size_or_type)));
            if let (Some(own), Some(named)) = (own, named)
                && own.rest.first() == Some(&0)
                && own.rest.len() == named.rest.len()
            {
                let names = named.rest.iter().step_by(2).map(|offset| CString::new(donor.text(*offset)));
                self.give_prototype(function.id, &own, &names.collect::<Result<Vec<_>, _>>()?)?;
            }
        }
        Ok(())
    }

    /// Gives the function `id` a copy of `prototype`, whose parameters have these names.
    fn give_prototype(&self, id: u32, prototype: &Type, names: &[CString]) -> Result<()> {
        let (lib, btf) = (self.lib, self.raw.as_ptr());
        // SAFETY: the calls add to the BTF, into which nothing of ours points. Adding has moved it to writable
        // memory, in which the third word of a function is its prototype.
        unsafe {
            let copy = sys::check((lib.btf__add_func_proto)(btf, prototype.size_or_type as i32))?;
            for (name, parameter) in names.iter().zip(prototype.rest.chunks(2)) {
                sys::check((lib.btf__add_func_param)(btf, name.as_ptr(), parameter[1] as i32))?;
            }
            (lib.btf__type_by_id)(btf, id).cast::<u32>().cast_mut().add(2).write(copy as u32);
        }
        Ok(())
    }
}

impl Drop for Types<'_> {
    fn drop(&mut self) {
        if self.is_owned {
            // SAFETY: it was parsed for us, and is freed once.
            unsafe { (self.lib.btf__free)(self.raw.as_ptr()) }
        }
    }
}
