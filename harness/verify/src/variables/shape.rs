//! The layout of a variable, read from its BTF.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::rc::Rc;

use libbpf_rs::btf::types::{Array, Composite, Enum, Enum64, Int, IntEncoding, MemberAttr};
use libbpf_rs::btf::{Btf, BtfKind, BtfType, HasSize, TypeId};

/// A damaged object may have its types in a circle.
const DEEPEST: usize = 32;

pub struct Shape {
    pub bits: u64,
    pub form: Form,
    /// It, or the element of this array, is `volatile`.
    pub is_volatile: bool,
}

#[derive(Clone)]
pub enum Form {
    Bool,
    Number {
        is_signed: bool,
        enumerators: Rc<[(String, i128)]>,
    },
    Array {
        element: Rc<Shape>,
        count: u64,
    },
    /// A structure or a union.
    Record(Rc<[Member]>),
    Other,
}

pub struct Member {
    /// It is empty for a record whose members are named as if they were those of the one around it.
    pub name: String,
    pub first_bit: u64,
    /// Fewer than its shape has, if it is a bit field.
    pub bits: u64,
    pub shape: Rc<Shape>,
}

pub struct Shapes<'a> {
    types: &'a Btf<'a>,
    known: HashMap<u32, Rc<Shape>>,
}

pub fn text(name: Option<&OsStr>) -> String {
    name.unwrap_or_default().to_string_lossy().into()
}

impl<'a> Shapes<'a> {
    pub fn new(types: &'a Btf<'a>) -> Self {
        Self { types, known: HashMap::new() }
    }

    pub fn of(&mut self, id: TypeId) -> Rc<Shape> {
        self.at_depth(id, 0)
    }

    fn at_depth(&mut self, id: TypeId, depth: usize) -> Rc<Shape> {
        if let Some(shape) = self.known.get(&id.into()) {
            return shape.clone();
        }
        let found = self.types.type_by_id::<BtfType>(id).filter(|_| depth < DEEPEST);
        let unknown = Shape { bits: u64::BITS.into(), form: Form::Other, is_volatile: false };
        let shape = Rc::new(found.and_then(|found| self.read(found, depth + 1)).unwrap_or(unknown));
        self.known.insert(id.into(), shape.clone());
        shape
    }

    fn read(&mut self, found: BtfType<'a>, depth: usize) -> Option<Shape> {
        let plain = |bytes: usize, form| Some(Shape { bits: 8 * bytes as u64, form, is_volatile: false });
        let number =
            |is_signed, enumerators: Vec<_>| Form::Number { is_signed, enumerators: enumerators.into() };
        match found.kind() {
            kind if found.is_mod() || kind == BtfKind::Typedef => {
                let inner = self.at_depth(found.next_type()?.type_id(), depth);
                let is_volatile = inner.is_volatile || kind == BtfKind::Volatile;
                Some(Shape { bits: inner.bits, form: inner.form.clone(), is_volatile })
            }
            BtfKind::Int => {
                let int = Int::try_from(found).ok()?;
                let form = match int.encoding {
                    _ if int.size() > size_of::<u64>() => Form::Other,
                    IntEncoding::Bool => Form::Bool,
                    encoding => number(matches!(encoding, IntEncoding::Signed), Vec::new()),
                };
                plain(int.size(), form)
            }
            // Tools pass addresses of the kernel in these.
            BtfKind::Ptr => plain(size_of::<u64>(), number(false, Vec::new())),
            BtfKind::Enum => {
                let all = Enum::try_from(found).ok()?;
                let enumerators = all.iter().map(|it| (text(it.name), it.value.into())).collect();
                plain(all.size().min(size_of::<u64>()), number(all.is_signed(), enumerators))
            }
            BtfKind::Enum64 => {
                let all = Enum64::try_from(found).ok()?;
                let enumerators = all.iter().map(|it| (text(it.name), it.value)).collect();
                plain(all.size().min(size_of::<u64>()), number(all.is_signed(), enumerators))
            }
            BtfKind::Array => {
                let array = Array::try_from(found).ok()?;
                let (element, count) = (self.at_depth(array.ty(), depth), array.capacity() as u64);
                let bits = element.bits.checked_mul(count).filter(|bits| *bits <= u32::MAX.into())?;
                Some(Shape { bits, is_volatile: element.is_volatile, form: Form::Array { element, count } })
            }
            BtfKind::Struct | BtfKind::Union => {
                let record = Composite::try_from(found).ok()?;
                let members = record.iter().map(|member| {
                    let shape = self.at_depth(member.ty, depth);
                    let (first_bit, bits) = match member.attr {
                        MemberAttr::Normal { offset } => (offset, shape.bits),
                        MemberAttr::BitField { size, offset } => (offset, shape.bits.min(size.into())),
                    };
                    Member { name: text(member.name), first_bit: first_bit.into(), bits, shape }
                });
                plain(record.size(), Form::Record(members.collect()))
            }
            _ => None,
        }
    }
}
