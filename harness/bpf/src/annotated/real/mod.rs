//! An object without annotations, as a real tool has it. Each program must load and attach, it must load under each
//! setting of its plan, and the object must load as a whole.

mod costliest;
mod flow;
pub mod hosts;
pub mod line_table;
pub mod lines;
mod loader;

use std::collections::{HashMap, HashSet};
use std::path::Path;

use kernbed_agent::{
    AnnotatedObject, Assignment, Attaching, Error, GUEST_MARKER, ProgramPlan, Result, Setting, order, record,
    skip, subtest,
};
use libbpf_rs::ProgramType;
use nix::errno::Errno;

use self::lines::Lines;
use self::loader::{Lack, Loader, quoted};
use super::chatter::Chatter;
use super::complaint::{self, Complaint};
use super::libbpf::Object;
use super::load::{COUNTS, Effort, FULL_TRACE, Load, TRACE};
use super::pattern::{Mismatch, excerpt};
use super::subject::Subject;
use super::{attach, registers, target};

/// A trace takes seconds, so without `-v` the lines that cost most are looked for only above so many instructions.
const COSTLY: u64 = 100_000;

struct Runner<'a> {
    settings: &'a AnnotatedObject,
    loader: Loader<'a>,
    /// It is open, and is never loaded.
    object: Object,
    /// The selected programs that have not been seen to fail, each with its number.
    hopeful: Vec<(&'a str, u32)>,
    /// One load takes about as long for many programs as for one. So those that have a setting in common are first
    /// tried together. These are what is left of that, by the setting and the program.
    shared: HashMap<&'a str, HashMap<String, Loaded>>,
    /// The maps and symbols of the programs that have failed for a lack, or are not selected.
    excused: HashSet<String>,
}

/// What is kept of a program that has loaded under a setting.
struct Loaded {
    effort: Option<Effort>,
    kept: Vec<(u32, u32)>,
}

/// What has been reported of one program.
#[derive(Default)]
struct Told {
    /// By their names.
    settings: HashSet<String>,
    refusals: HashSet<String>,
}

impl Loaded {
    fn of(load: &Load) -> Result<Self> {
        Ok(Self {
            effort: load.effort(),
            kept: load.fd().map(lines::kept_in).transpose()?.unwrap_or_default(),
        })
    }
}

fn verbosity() -> u8 {
    order().map_or(0, |order| order.verbosity)
}

fn is_selected(name: &str, number: u32, is_inner: bool) -> bool {
    order().is_none_or(|order| order.subtests.allows(name, number, is_inner))
}

pub fn run(subject: &Subject) -> Result<()> {
    let object = subject.open(&subject.bytes, None, &Chatter::collect())?;
    let mut runner = Runner {
        settings: subject.settings,
        loader: Loader::new(subject),
        object,
        hopeful: Vec::new(),
        shared: HashMap::new(),
        excused: HashSet::new(),
    };
    let programs = || subject.specs.iter().map(|spec| &spec.program[..]).zip(1..);
    let is_hopeful =
        |(name, number): &(&str, u32)| is_selected(name, *number, false) && runner.can_be_tried(name).is_ok();
    runner.hopeful = programs().filter(is_hopeful).collect();
    let left_out = programs().filter(|(name, number)| !is_selected(name, *number, false));
    runner.excused =
        left_out.filter_map(|(name, _)| runner.plan(name)).flat_map(|plan| plan.uses.clone()).collect();
    let mut loads = runner.try_together(&Vec::from_iter(runner.hopeful.iter().map(|(name, _)| *name)), &[]);
    let loads_whole = loads.len() == runner.hopeful.len();
    for (name, number) in programs() {
        let load = loads.extract_if(.., |load| load.program == name).next();
        subtest(name, || runner.run(name, number, load).map_err(Error::nowhere));
    }
    runner.check_the_whole(loads_whole)
}

impl<'a> Runner<'a> {
    fn plan(&self, program: &str) -> Option<&'a ProgramPlan> {
        self.settings.plans.get(program)
    }

    fn settings_of(&self, program: &str) -> &'a [Setting] {
        self.plan(program).map_or(&[], |plan| &plan.settings)
    }

    /// The error may be a skip.
    fn can_be_tried(&self, name: &str) -> Result<()> {
        let program = self.object.program(name).expect("the name is of this object");
        if program.kind() == ProgramType::Unspec {
            let title = program.title();
            return Err(Error::msg(format_args!(
                "its title {title} names no type of program; give one with --type {name}=TYPE"
            )));
        }
        target::require(&program, self.settings.targets.get(name))?;
        registers::check(&self.object, name)
    }

    /// Gives those that have loaded. An error is that of one program, and is met again when that is loaded alone.
    fn try_together(&mut self, programs: &[&str], assignments: &[Assignment]) -> Vec<Load> {
        let mut loads = self.loader.together(programs, assignments, COUNTS).unwrap_or_default();
        loads.retain(|load| load.refusal.is_none());
        loads
    }

    /// `program` under `setting`, if it has loaded together with the others that have that.
    fn take_shared(&mut self, program: &str, setting: &'a Setting) -> Result<Option<Loaded>> {
        let Setting { name, assignments } = setting;
        if !self.shared.contains_key(&name[..]) {
            let has_it = |(program, number): &&(&str, u32)| {
                self.settings_of(program).iter().any(|own| own.name == *name)
                    && is_selected(&format!("{program}/{name}"), *number, true)
            };
            let programs = Vec::from_iter(self.hopeful.iter().filter(has_it).map(|(program, _)| *program));
            let loads =
                if programs.len() > 1 { self.try_together(&programs, assignments) } else { Vec::new() };
            let digests = loads.iter().map(|load| Ok((load.program.clone(), Loaded::of(load)?)));
            self.shared.insert(name, digests.collect::<Result<_>>()?);
        }
        Ok(self.shared.get_mut(&name[..]).and_then(|loads| loads.remove(program)))
    }

    /// Gives what has loaded of `setting`. Each part of it that is refused is a failed case of its own, which is named
    /// after that part alone. So a known bug keeps its name when the program grows, and hides no other.
    fn explore(
        &mut self,
        program: &str,
        setting: &'a Setting,
        told: &mut Told,
    ) -> Result<Option<(Setting, Loaded)>> {
        if let Some(loaded) = self.take_shared(program, setting)? {
            return Ok(Some((setting.clone(), loaded)));
        }
        let mut rest = setting.assignments.clone();
        while !rest.is_empty() {
            let load = self.loader.alone(program, &rest, COUNTS)?;
            if load.refusal.is_none() {
                return Ok(Some((Setting::of(rest), Loaded::of(&load)?)));
            }
            let (needed, refused) = self.narrow_down(&rest, load)?;
            rest.retain(|assignment| needed.iter().all(|other| other.name != assignment.name));
            let Setting { name, assignments } = Setting::of(needed);
            // With the count of instructions, the complaint tells one place from another.
            let complaint = Complaint::find(&refused.log, &[]).zip(refused.effort());
            let way = complaint.map(|(complaint, effort)| format!("{complaint} {}", effort.instructions));
            if way.is_none_or(|way| told.refusals.insert(way)) && told.settings.insert(name.clone()) {
                subtest(name, || {
                    self.show_trace(program, &assignments)?;
                    refused.effort().into_iter().for_each(Effort::record);
                    self.fail(&refused, &assignments).map_err(Error::nowhere)
                });
            }
        }
        Ok(None)
    }

    fn show_trace(&mut self, program: &str, assignments: &[Assignment]) -> Result<()> {
        let level = match verbosity() {
            0 => return Ok(()),
            1 | 2 => TRACE,
            _ => FULL_TRACE,
        };
        let Load { chatter, log, .. } = self.loader.alone(program, assignments, level)?;
        print!("---- {program}{} ----\n{chatter}{log}", with(assignments));
        Ok(())
    }

    /// `load` is there if the program has loaded together with the others.
    fn run(&mut self, name: &'a str, number: u32, load: Option<Load>) -> Result<()> {
        self.can_be_tried(name)?;
        self.show_trace(name, &[])?;
        let load = load.map_or_else(|| self.loader.alone(name, &[], COUNTS), Ok)?;
        if load.refusal.is_some() || self.lack_of(&load).is_some() {
            self.hopeful.retain(|(program, _)| *program != name);
            record::program(0, None);
            return self.fail_by_default(&load);
        }
        load.effort().into_iter().for_each(Effort::record);
        let unattached = match self.settings.attaching {
            Attaching::Never => Some("attaching is turned off".into()),
            Attaching::RealProgramsInAGuest if !Path::new(GUEST_MARKER).exists() => {
                Some("it would be at work in this machine's own kernel; --attach allows that".into())
            }
            _ => attach::check(&load, self.settings)?,
        };
        let cost = |effort: Option<Effort>| effort.map_or(0, |effort| effort.instructions);
        let (program, Loaded { effort, kept }) = (load.program(), Loaded::of(&load)?);
        let mut lines = Lines::new(program.source_lines().collect(), program.instructions().into(), kept);
        let mut costliest = (cost(effort), Vec::new());
        drop(load);
        let mut told = Told::default();
        for planned in self.settings_of(name) {
            if !is_selected(&format!("{name}/{}", planned.name), number, true) {
                // The runner is to hear that it has been left out.
                subtest(&planned.name, || Ok(()));
            } else if let Some((setting, Loaded { effort, kept })) = self.explore(name, planned, &mut told)?
                && told.settings.insert(setting.name.clone())
            {
                subtest(&setting.name, || {
                    effort.into_iter().for_each(Effort::record);
                    self.show_trace(name, &setting.assignments)
                });
                lines.add(&kept);
                if cost(effort) > costliest.0 {
                    costliest = (cost(effort), setting.assignments);
                }
            }
        }
        lines.record(unattached.as_deref());
        if costliest.0 > COSTLY || verbosity() > 0 {
            costliest::record(&mut self.loader, name, &costliest.1)?;
        }
        Ok(())
    }

    /// What the program of `load` needs, and the kernel lacks.
    fn lack_of(&self, load: &Load) -> Option<&Lack> {
        self.loader.lacks.iter().find(|lack| match lack.is_struct_ops {
            true => load.program().kind() == ProgramType::StructOps && load.refusal.is_some(),
            false => self.plan(&load.program).is_some_and(|plan| plan.uses.contains(&lack.name)),
        })
    }

    fn fail_by_default(&mut self, load: &Load) -> Result<()> {
        let Some(lack) = self.lack_of(load) else {
            load.effort().into_iter().for_each(Effort::record);
            return self.fail(load, &[]);
        };
        let (file, line) = load.start();
        record::fail(file, line, format_args!("it needs {}", lack.what));
        self.excused.insert(lack.name.clone());
        self.excused.extend(self.plan(&load.program).iter().flat_map(|plan| plan.uses.clone()));
        Ok(())
    }

    /// As few of the `assignments` as it takes for `load` to be refused, and the load under those.
    fn narrow_down(&mut self, assignments: &[Assignment], mut load: Load) -> Result<(Vec<Assignment>, Load)> {
        let mut needed = assignments.to_vec();
        for place in (0..needed.len()).rev() {
            let fewer = [&needed[..place], &needed[place + 1..]].concat();
            // Each try at a program that is too long takes the verifier its million instructions.
            if fewer.is_empty() || load.refusal == Some(Errno::E2BIG) {
                break;
            }
            let tried = self.loader.alone(&load.program, &fewer, COUNTS)?;
            if tried.refusal == load.refusal {
                (needed, load) = (fewer, tried);
            }
        }
        Ok((needed, load))
    }

    fn fail(&mut self, brief: &Load, assignments: &[Assignment]) -> Result<()> {
        let Some(errno) = brief.refusal else { return Ok(()) };
        let sibling = quoted(&brief.chatter, "prog '", "': BPF program load failed")
            .filter(|name| *name != brief.program);
        if let Some(other) = sibling {
            skip!("it can be loaded only together with {other}, which was refused");
        }
        // A program that is too long has no one line to blame.
        if errno == Errno::E2BIG && assignments.is_empty() {
            costliest::record(&mut self.loader, &brief.program, assignments)?;
        }
        let load = match brief.was_refused() && errno != Errno::E2BIG {
            true => &brief.clone().with_trace_of(self.loader.alone(&brief.program, assignments, TRACE)?),
            false => brief,
        };
        let Mismatch { summary, details } = complaint::explain(load, errno, self.settings)?;
        let objected_to = Complaint::find(&load.log, &load.source).and_then(|complaint| complaint.source);
        let (file, line) = objected_to.map_or(load.start(), |source| (&source.file, source.line));
        record::fail(file, line, format_args!("{summary}{}", with(assignments)));
        print!("{details}");
        Ok(())
    }

    /// Fails the test for whatever keeps the object from loading, and has failed no program.
    fn check_the_whole(&mut self, is_known_to_load: bool) -> Result<()> {
        // A title that starts with `?` marks a program that its tool loads only at times.
        let is_usual = |name: &&str| self.object.program(name).is_some_and(|program| program.autoload());
        let programs = Vec::from_iter(self.hopeful.iter().map(|(program, _)| *program).filter(is_usual));
        let loads =
            if is_known_to_load { Vec::new() } else { self.loader.together(&programs, &[], COUNTS)? };
        if let Some(lack) = self.loader.lacks.iter().find(|lack| !self.excused.contains(&lack.name)) {
            return Err(Error::msg(format_args!(
                "the object as a whole does not load, as it has {}",
                lack.what
            )));
        }
        let Some((Load { chatter, .. }, errno)) = loads.iter().find_map(|load| Some((load, load.refusal?)))
        else {
            return Ok(());
        };
        // A table cannot be filled with a program that has failed, or is not to be tried.
        if quoted(chatter, "] to prog '", "' fd=").is_some_and(|program| !programs.contains(&program)) {
            return Ok(());
        }
        print!("{}", excerpt(chatter));
        Err(Error::msg(format_args!(
            "the object as a whole does not load ({errno:?}): {:.300}",
            complaint::cause_in(chatter)
        )))
    }
}

/// As in ` (with --set a=1)`, unless there are none.
fn with(assignments: &[Assignment]) -> String {
    // The brackets of an element mean something to a shell.
    let flag = |it: &Assignment| {
        if it.name.contains('[') { format!(" --set '{it}'") } else { format!(" --set {it}") }
    };
    if assignments.is_empty() {
        String::new()
    } else {
        format!(" (with{})", assignments.iter().map(flag).collect::<String>())
    }
}
