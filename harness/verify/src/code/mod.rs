//! An object's instructions, linked as far as that can be done without a kernel.

mod relocated;
mod step;

use std::collections::{BTreeSet, HashMap};

use object::{Object, ObjectSection, ObjectSymbol, RelocationTarget, SectionKind, SymbolKind, SymbolScope};

use self::step::{INSTRUCTION_BYTES, Link, decode};
pub use self::step::{Operand, Operator, Step, Test, Width};

/// A place in a section of data, which has this index in the object's file.
#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct Address {
    pub section: usize,
    pub offset: u64,
}

pub struct Code {
    /// Those of all sections, end to end.
    pub steps: Vec<Step>,
    functions: Vec<Function>,
    /// The maps and the kernel's symbols that instructions name, by their places.
    names: HashMap<usize, String>,
}

struct Function {
    name: String,
    places: std::ops::Range<usize>,
    /// The verifier checks it once, for any arguments.
    is_global: bool,
}

/// Where the steps of each section of code start.
type Starts = HashMap<usize, usize>;

impl Code {
    pub fn of(elf: &object::File) -> object::Result<Self> {
        let (mut starts, mut bytes) = (Starts::new(), Vec::new());
        let sections = || elf.sections().filter(|section| section.kind() == SectionKind::Text);
        for section in sections() {
            starts.insert(section.index().0, bytes.len());
            bytes.extend(section.data()?.as_chunks::<INSTRUCTION_BYTES>().0);
        }
        let mut links = HashMap::new();
        for section in sections() {
            let start = starts[&section.index().0];
            let by_the_kernel = relocated::by_the_kernel(elf, section.name()?);
            links.extend(by_the_kernel.into_iter().map(|offset| (start + place(offset), Link::Kernel)));
            for (offset, relocation) in section.relocations() {
                let at = start + place(offset);
                if let (RelocationTarget::Symbol(index), Some(own)) = (relocation.target(), bytes.get(at)) {
                    links.insert(at, link(elf, &starts, &elf.symbol_by_index(index)?, own)?);
                }
            }
        }
        let steps = (0..bytes.len()).map(|at| decode(&bytes, at, links.get(&at))).collect();
        let named = |(at, link)| if let Link::Named(name) = link { Some((at, name)) } else { None };
        Ok(Self {
            steps,
            functions: functions(elf, &starts),
            names: links.into_iter().filter_map(named).collect(),
        })
    }

    pub fn start_of(&self, name: &str) -> Option<usize> {
        self.functions.iter().find(|function| function.name == name).map(|function| function.places.start)
    }

    pub fn is_global(&self, start: usize) -> bool {
        self.function_at(start).is_some_and(|function| function.is_global)
    }

    fn function_at(&self, start: usize) -> Option<&Function> {
        self.functions.iter().find(|function| function.places.start == start)
    }

    /// The places of the function at `start`, and of all that it may call.
    fn places_from(&self, start: usize) -> BTreeSet<usize> {
        let (mut places, mut pending) = (BTreeSet::new(), vec![start]);
        while let Some(start) = pending.pop() {
            let own = self.function_at(start).map_or(0..0, |function| function.places.clone());
            for at in own.take_while(|at| *at < self.steps.len()).filter(|at| places.insert(*at)) {
                if let Step::Call(function) | Step::Callback { function, .. } = self.steps[at] {
                    pending.push(function);
                }
            }
        }
        places
    }

    /// Whether the program at `start` has a function of this name.
    pub fn calls(&self, start: usize, function: &str) -> bool {
        self.start_of(function).is_some_and(|at| self.places_from(start).contains(&at))
    }

    /// The maps and the kernel's symbols that the program at `start` names.
    pub fn names_used_from(&self, start: usize) -> BTreeSet<String> {
        self.places_from(start).iter().filter_map(|at| self.names.get(at).cloned()).collect()
    }

    pub fn helpers_called_from(&self, start: usize) -> BTreeSet<u32> {
        let number = |at: usize| if let Step::KernelCall { helper } = self.steps[at] { helper } else { None };
        self.places_from(start).into_iter().filter_map(number).collect()
    }
}

fn place(offset: u64) -> usize {
    offset as u32 as usize / INSTRUCTION_BYTES
}

fn functions(elf: &object::File, starts: &Starts) -> Vec<Function> {
    let function = |symbol: object::Symbol| {
        let start = starts.get(&symbol.section_index()?.0)? + place(symbol.address());
        // libbpf has the verifier take a hidden function for a static one.
        let is_global = symbol.scope() == SymbolScope::Dynamic;
        Some(Function {
            name: symbol.name().ok()?.into(),
            places: start..start + place(symbol.size()),
            is_global,
        })
    };
    elf.symbols().filter(|symbol| symbol.kind() == SymbolKind::Text).filter_map(function).collect()
}

/// What an `instruction` means by `symbol`, to which it adds its own number.
fn link(
    elf: &object::File,
    starts: &Starts,
    symbol: &object::Symbol,
    instruction: &[u8; INSTRUCTION_BYTES],
) -> object::Result<Link> {
    let Some(section) = symbol.section_index() else { return Ok(Link::Named(symbol.name()?.into())) };
    let offset = symbol.address().wrapping_add_signed(step::addend(instruction));
    if let Some(start) = starts.get(&section.0) {
        return Ok(Link::Function(start + place(offset)));
    }
    if elf.section_by_index(section)?.name()?.ends_with("maps") {
        let is_the_map = |map: &object::Symbol| {
            map.section_index() == Some(section) && map.address() == offset && map.kind() == SymbolKind::Data
        };
        let name = elf.symbols().find(is_the_map).map(|map| map.name()).transpose()?;
        return Ok(Link::Named(name.unwrap_or_default().into()));
    }
    Ok(Link::Data(Address { section: section.0, offset }))
}
