//! Finds the few settings under which the verifier, taken together, goes both ways at each of a program's branches.
//!
//! A walk under one setting notes each branch that a knob has decided. Solving its condition for the other outcome gives
//! another setting to walk. One that comes to anything new is then made to open as much more as it can.

mod range;
mod setting;
mod state;
mod term;
mod walk;

use std::collections::{BTreeSet, HashSet, VecDeque};
use std::rc::Rc;

use kernbed_protocol::Assignment;

use self::setting::Setting;
use self::walk::{Decision, Edge, Walk, Walker};
use crate::code::Code;
use crate::variables::Variables;

/// The budget for one program. It is in steps and not in time, so that every machine finds the same settings.
const MOST_SETTINGS: usize = 48;
const MOST_STEPS: u64 = 2_000_000;
/// So many settings may be tried in a row that come to nothing new.
const MOST_VAIN_WALKS: usize = 300;
/// For one branch, if each would undo an earlier one.
const MOST_WAYS: usize = 4;

pub struct Found {
    pub settings: Vec<Vec<Assignment>>,
    /// Its budget has run out.
    pub is_cut_short: bool,
}

struct Tried {
    setting: Setting,
    walk: Walk,
}

struct Search<'a> {
    walker: Walker<'a>,
    start: usize,
    /// By the default and the settings that have been chosen.
    covered: BTreeSet<Edge>,
    /// The decisions that have yet to be turned round, each by its place in a walk.
    leads: VecDeque<(Rc<Tried>, usize)>,
    /// The settings that have come to something new. What is made of one may lose some of that.
    seeds: Vec<Rc<Tried>>,
    /// The keys of the settings that leads have given, and the courses that their walks have taken.
    keys: HashSet<Vec<(usize, u64, u64)>>,
    courses: HashSet<(BTreeSet<Edge>, Vec<Edge>)>,
}

/// For the program that starts at `start`.
pub fn search(code: &Code, variables: &Variables, start: usize) -> Found {
    let mut search = Search {
        walker: Walker::new(code, variables, MOST_STEPS),
        start,
        covered: BTreeSet::new(),
        leads: VecDeque::new(),
        seeds: Vec::new(),
        keys: HashSet::new(),
        courses: HashSet::new(),
    };
    let mut settings = Vec::new();
    let is_cut_short = search.choose(&mut settings).is_none();
    Found { settings, is_cut_short }
}

fn opposite((place, outcome): Edge) -> Edge {
    (place, !outcome)
}

impl Search<'_> {
    /// Gives `None`, as all below do, when the budget has run out.
    fn choose(&mut self, settings: &mut Vec<Vec<Assignment>>) -> Option<()> {
        let default = self.try_out(Setting::default())?;
        self.accept(&default);
        if self.leads.is_empty() {
            return Some(());
        }
        let possible = self.walker.walk(self.start, None)?.edges;
        while !possible.is_subset(&self.covered) {
            let Some(seed) = self.next_seed()? else { break };
            if settings.len() == MOST_SETTINGS {
                return None;
            }
            let best = self.climb(seed)?;
            let best = self.trim(best)?;
            self.accept(&best);
            settings.push(best.setting.assignments());
        }
        Some(())
    }

    fn try_out(&mut self, setting: Setting) -> Option<Rc<Tried>> {
        Some(Rc::new(Tried { walk: self.walker.walk(self.start, Some(&setting))?, setting }))
    }

    fn gain(&self, tried: &Tried) -> usize {
        tried.walk.edges.difference(&self.covered).count()
    }

    fn accept(&mut self, tried: &Rc<Tried>) {
        self.covered.extend(&tried.walk.edges);
        self.take_leads_of(tried);
    }

    fn take_leads_of(&mut self, tried: &Rc<Tried>) {
        let Walk { edges, decisions } = &tried.walk;
        if self.courses.insert((edges.clone(), decisions.iter().map(|decision| decision.edge).collect())) {
            self.leads.extend((0..decisions.len()).map(|place| (tried.clone(), place)));
        }
    }

    /// A setting that comes to an edge which is not covered, if one can be found.
    fn next_seed(&mut self) -> Option<Option<Rc<Tried>>> {
        if let Some(seed) = self.seeds.iter().find(|seed| self.gain(seed) > 0) {
            return Some(Some(seed.clone()));
        }
        let (mut vain_walks, mut given_up) = (0, BTreeSet::new());
        while vain_walks < MOST_VAIN_WALKS {
            let aim = |(tried, place): &(Rc<Tried>, usize)| opposite(tried.walk.decisions[*place].edge);
            let is_promising = |lead| !self.covered.contains(&aim(lead)) && !given_up.contains(&aim(lead));
            let next = self.leads.iter().position(is_promising).unwrap_or(0);
            let Some(lead) = self.leads.remove(next) else { return Some(None) };
            given_up.insert(aim(&lead));
            for setting in turned_round(&lead.0, lead.1) {
                if !self.keys.insert(setting.key()) {
                    continue;
                }
                let tried = self.try_out(setting)?;
                self.take_leads_of(&tried);
                if self.gain(&tried) > 0 {
                    self.seeds.push(tried.clone());
                    return Some(Some(tried));
                }
                vain_walks += 1;
            }
        }
        None
    }

    /// Turns more decisions round, for as long as that gains more than it loses.
    fn climb(&mut self, mut best: Rc<Tried>) -> Option<Rc<Tried>> {
        let mut aimed_at = BTreeSet::new();
        loop {
            let is_open = |decision: &Decision| {
                let aim = opposite(decision.edge);
                !self.covered.contains(&aim) && !best.walk.edges.contains(&aim) && aimed_at.insert(aim)
            };
            let Some(place) = best.walk.decisions.iter().position(is_open) else { return Some(best) };
            for setting in turned_round(&best, place) {
                let tried = self.try_out(setting)?;
                if self.gain(&tried) > self.gain(&best) {
                    best = tried;
                }
            }
        }
    }

    /// Leaves out each knob that gains nothing.
    fn trim(&mut self, mut best: Rc<Tried>) -> Option<Rc<Tried>> {
        for place in best.setting.places() {
            let tried = self.try_out(best.setting.without(place))?;
            if self.gain(&tried) >= self.gain(&best) {
                best = tried;
            }
        }
        Some(best)
    }
}

/// Settings under which the decision at `place` can go the other way. The best is one that changes none before it.
fn turned_round(tried: &Tried, place: usize) -> Vec<Setting> {
    let (earlier, Decision { edge: (_, outcome), condition }) =
        (&tried.walk.decisions[..place], &tried.walk.decisions[place]);
    let undone_by = |setting: &Setting| {
        Vec::from_iter(earlier.iter().filter(|decision| !decision.condition.can_be(decision.edge.1, setting)))
    };
    let mut ways = condition.ways_to_be(!outcome, &tried.setting);
    if let Some(way) = ways.iter().find(|way| undone_by(way).is_empty()) {
        return vec![way.clone()];
    }
    ways.truncate(MOST_WAYS);
    let mut mended = Vec::new();
    for way in &ways {
        for decision in undone_by(way).into_iter().rev().take(MOST_WAYS) {
            let again = decision.condition.ways_to_be(decision.edge.1, way);
            mended.extend(
                again.into_iter().filter(|setting| condition.can_be(!outcome, setting)).take(MOST_WAYS),
            );
        }
    }
    match mended.iter().find(|way| undone_by(way).is_empty()) {
        Some(way) => vec![way.clone()],
        None => ways.into_iter().chain(mended.into_iter().take(MOST_WAYS)).collect(),
    }
}
