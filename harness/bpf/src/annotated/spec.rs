//! What one program's annotations ask for.

use libbpf_rs::libbpf_sys;

use super::pattern::{Pattern, Patterns};
use super::tags::Tag;
use crate::guards::Capability;

/// What `POINTER_VALUE` is written as, by name and by the kernel's two values for it.
const ANY_VALUE: [&str; 3] = ["POINTER_VALUE", "0xcafe4all", "0xbadcafe"];
pub const TEST_DATA_LEN: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    Privileged,
    Unprivileged,
}

impl Mode {
    pub const BOTH: [Self; 2] = [Self::Privileged, Self::Unprivileged];
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Retval {
    Exactly(i32),
    /// The program must run, and may return anything.
    Any,
}

/// What must hold in one mode.
#[derive(Clone, Debug, Default)]
pub struct Expected {
    /// There is such a case.
    present: bool,
    pub fails: Option<bool>,
    pub log: Patterns,
    pub xlated: Patterns,
    pub jited: Patterns,
    /// What the program prints to its two streams when it is run.
    pub stdout: Patterns,
    pub stderr: Patterns,
    pub retval: Option<Retval>,
    /// An annotation that we do not know how to check.
    pub unknown: Option<String>,
}

impl Expected {
    pub fn has_streams(&self) -> bool {
        !self.stdout.is_empty() || !self.stderr.is_empty()
    }
}

#[derive(Debug, Default)]
pub struct Spec {
    pub program: String,
    description: Option<String>,
    modes: [Expected; 2],
    /// It is no case itself, and is loaded with each case of its modes.
    pub auxiliary: bool,
    pub log_level: u32,
    pub flags_set: u32,
    pub flags_cleared: u32,
    pub btf_path: Option<String>,
    /// The object that has the names of its naked functions' parameters.
    pub btf_func_path: Option<String>,
    /// How much of the packet that it is run on lies in the head, where not all does.
    pub linear_size: Option<u32>,
    /// The capabilities that the unprivileged case keeps, a bit for each.
    pub kept: u64,
    pub arches: Vec<String>,
    pub needs_jit: Option<bool>,
    /// Two annotations that cannot both hold. The later one is the one that is kept.
    pub contradiction: Option<&'static str>,
}

impl Spec {
    pub fn parse(program: &str, tags: &[Tag]) -> Result<Self, String> {
        let mut spec = Self { program: program.into(), ..Self::default() };
        for tag in tags {
            spec.take(tag).map_err(|cause| {
                let value = tag.value.as_ref().map(|value| format!("={value}")).unwrap_or_default();
                format!("the tag `{}{value:.200}` is malformed: {cause}", tag.key)
            })?;
        }
        let [privileged, unprivileged] = &mut spec.modes;
        privileged.present |= !unprivileged.present;
        unprivileged.fails = unprivileged.fails.or(privileged.fails);
        unprivileged.retval = unprivileged.retval.or(privileged.retval);
        unprivileged.unknown = unprivileged.unknown.take().or(privileged.unknown.clone());
        for (own, inherited) in [
            (&mut unprivileged.log, &privileged.log),
            (&mut unprivileged.xlated, &privileged.xlated),
            (&mut unprivileged.jited, &privileged.jited),
            (&mut unprivileged.stdout, &privileged.stdout),
            (&mut unprivileged.stderr, &privileged.stderr),
        ] {
            if own.is_empty() {
                own.clone_from(inherited);
            }
        }
        Ok(spec)
    }

    pub fn expected(&self, mode: Mode) -> &Expected {
        &self.modes[mode as usize]
    }

    pub fn has(&self, mode: Mode) -> bool {
        self.expected(mode).present
    }

    pub fn is_for_this_arch(&self) -> bool {
        self.arches.is_empty() || self.arches.iter().any(|arch| arch == crate::arch::THIS.tag)
    }

    pub fn case_name(&self, mode: Mode) -> String {
        let name = self.description.as_ref().filter(|text| !text.is_empty()).unwrap_or(&self.program);
        format!("{name}{}", if mode == Mode::Unprivileged { " @unpriv" } else { "" })
    }

    fn take(&mut self, tag: &Tag) -> Result<(), String> {
        let value = || tag.value.as_deref().ok_or("it needs a value");
        match &tag.key[..] {
            "test_description" => self.description = Some(value()?.into()),
            "test_log_level" => {
                self.log_level = unsigned(value()?).filter(|level| *level < 16).ok_or("a level is 0 to 15")?
            }
            "test_btf_path" => self.btf_path = Some(value()?.into()),
            "test_btf_func_path" => self.btf_func_path = Some(value()?.into()),
            "test_linear_size" => {
                self.linear_size = Some(unsigned(value()?).ok_or("it is a number of bytes")?)
            }
            "test_arch" => self.arches.push(value()?.into()),
            "test_prog_flags" => match value()?.trim().strip_prefix('!') {
                Some(name) => {
                    (self.flags_set, self.flags_cleared) =
                        (self.flags_set & !flag(name)?, self.flags_cleared | flag(name)?)
                }
                None => self.flags_set |= flag(value()?)?,
            },
            "load_mode" => match value()? {
                "jited" => self.needs_jit = Some(true),
                "no_jited" => self.needs_jit = Some(false),
                _ => return Err("it is jited or no_jited".into()),
            },
            _ => return self.take_for_one_mode(tag),
        }
        Ok(())
    }

    fn take_for_one_mode(&mut self, tag: &Tag) -> Result<(), String> {
        let (key, mode) = tag
            .key
            .strip_suffix("_unpriv")
            .map_or((&tag.key[..], Mode::Privileged), |key| (key, Mode::Unprivileged));
        let (expected, value) =
            (&mut self.modes[mode as usize], tag.value.as_deref().ok_or("it needs a value"));
        match key {
            "test_expect_success" | "test_expect_failure" | "test_auxiliary" if value.is_ok() => {
                return Err("it takes no value".into());
            }
            "test_expect_success" | "test_expect_failure" => {
                let fails = key == "test_expect_failure";
                if expected.fails.replace(fails) == Some(!fails) {
                    self.contradiction = Some("both __success and __failure");
                }
            }
            "test_auxiliary" => self.auxiliary = true,
            "test_expect_msg" => expected.log.push(Pattern::new(value?)?),
            "test_expect_regex" => expected.log.push(Pattern::new(&format!("{{{{{}}}}}", value?))?),
            "test_expect_not_msg" => expected.log.push(Pattern::new(value?)?.forbidden()),
            "test_expect_xlated" => expected.xlated.push_line(value?)?,
            // These two ask for no case of their mode.
            "test_expect_stdout" => return expected.stdout.push_line(value?),
            "test_expect_stderr" => return expected.stderr.push_line(value?),
            "test_jited" => match self.arches.last() {
                Some(arch) if arch == crate::arch::THIS.tag => expected.jited.push_line(value?)?,
                Some(_) => return Ok(()),
                None => return Err("an __arch_… must come before it".into()),
            },
            "test_retval" => {
                let retval = retval(value?)?;
                if expected.retval.replace(retval).is_some_and(|earlier| earlier != retval) {
                    self.contradiction = Some("two values of __retval");
                }
            }
            "test_caps" if mode == Mode::Unprivileged => self.kept |= capabilities(value?)?,
            _ => {
                let name = tag.key.trim_start_matches("test_").trim_start_matches("expect_");
                expected.unknown.get_or_insert(format!("__{name}"));
                // One that sets how the program is loaded adds no privileged case.
                if mode == Mode::Privileged && !key.starts_with("test_expect_") {
                    return Ok(());
                }
            }
        }
        expected.present = true;
        Ok(())
    }
}

/// Decimal or hexadecimal, as C's preprocessor may leave it.
fn number(text: &str) -> Option<i64> {
    let text: String = text.chars().filter(|letter| !" ()".contains(*letter)).collect();
    let (sign, digits) = text.strip_prefix('-').map_or((1, &text[..]), |digits| (-1, digits));
    let digits = digits.trim_end_matches(['u', 'U', 'l', 'L']);
    let (digits, radix) =
        digits.strip_prefix("0x").or(digits.strip_prefix("0X")).map_or((digits, 10), |digits| (digits, 16));
    Some((u64::from_str_radix(digits, radix).ok()? as i64).wrapping_mul(sign))
}

fn unsigned(text: &str) -> Option<u32> {
    number(text)?.try_into().ok()
}

fn retval(text: &str) -> Result<Retval, String> {
    match text.trim() {
        text if ANY_VALUE.contains(&text) => Ok(Retval::Any),
        "INT_MIN" | "_INT_MIN" => Ok(Retval::Exactly(i32::MIN)),
        "TEST_DATA_LEN" => Ok(Retval::Exactly(TEST_DATA_LEN as i32)),
        // A test run gives only the low half of what the program returned.
        text => number(text)
            .map(|value| Retval::Exactly(value as i32))
            .ok_or("write a number, or a macro that is one; an enum's name is not".into()),
    }
}

fn flag(name: &str) -> Result<u32, String> {
    macro_rules! named {
        ($($flag:ident)*) => { [$((stringify!($flag), libbpf_sys::$flag)),*] };
    }
    let flags = named!(BPF_F_STRICT_ALIGNMENT BPF_F_ANY_ALIGNMENT BPF_F_TEST_RND_HI32 BPF_F_TEST_STATE_FREQ BPF_F_SLEEPABLE BPF_F_XDP_HAS_FRAGS BPF_F_XDP_DEV_BOUND_ONLY BPF_F_TEST_REG_INVARIANTS);
    let known = flags.iter().find(|(known, _)| *known == name.trim()).map(|(_, flag)| *flag);
    known.or_else(|| unsigned(name)).ok_or("write one BPF_F_… flag of a program's load, or a number".into())
}

/// As in `CAP_BPF|CAP_NET_ADMIN`, or `39|12`.
fn capabilities(text: &str) -> Result<u64, String> {
    let bit = |word: &str| match number(word) {
        Some(number @ 0..64) => Ok(1 << number),
        _ => {
            word.parse().map(|capability| Capability::mask(&[capability])).map_err(|error| error.to_string())
        }
    };
    text.split('|').try_fold(0, |mask, word| Ok(mask | bit(word)?))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn parse(tags: &[&str]) -> Result<Spec, String> {
        let tag = |text: &&str| Tag {
            key: text.split('=').next().unwrap().into(),
            value: text.split_once('=').map(|(_, value)| value.into()),
        };
        Spec::parse("p", &tags.iter().map(tag).collect::<Vec<_>>())
    }

    #[test]
    fn the_tags_decide_which_cases_there_are() {
        let modes = |tags: &[&str]| Mode::BOTH.map(|mode| parse(tags).unwrap().has(mode));
        assert_eq!(modes(&[]), [true, false]);
        assert_eq!(modes(&["test_log_level=2", "test_expect_failure_unpriv"]), [false, true]);
        assert_eq!(modes(&["test_retval=1", "test_caps_unpriv=39|CAP_NET_ADMIN"]), [true, true]);
        let spec =
            parse(&["test_expect_failure", "test_expect_future=x", "test_expect_msg_unpriv=y"]).unwrap();
        let unprivileged = spec.expected(Mode::Unprivileged);
        assert_eq!((unprivileged.fails, unprivileged.unknown.as_deref()), (Some(true), Some("__future")));
    }

    #[test]
    fn a_malformed_tag_is_named() {
        for tag in [
            "test_retval=XDP_PASS",
            "test_retval",
            "test_log_level=-1",
            "test_prog_flags=BPF_F_NONE",
            "test_jited=ret",
            "test_expect_msg={{",
            "test_expect_msg={{(}}",
            "test_caps_unpriv=64",
            "test_expect_success=1",
            "load_mode=fast",
        ] {
            assert!(
                parse(&[tag]).unwrap_err().starts_with(&format!("the tag `{tag}` is malformed: ")),
                "{tag}"
            );
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_return_value_reads_the_same_however_it_is_written(value in any::<i32>().prop_filter("magic", |value| *value != 0xbadcafe)) {
            for text in [format!("{value}"), format!("( {value} )"), format!("{value:#x}U"), format!("{:#x}", i64::from(value))] {
                prop_assert_eq!(retval(&text), Ok(Retval::Exactly(value)));
            }
        }

        #[test]
        fn no_tag_makes_it_panic(key in "test_(retval|prog_flags|log_level|caps|expect_msg|jited|x)(_unpriv)?", value in "[-!|(){}0-9xé\\[.]{0,8}") {
            let _ = parse(&["test_arch=X86_64", &format!("{key}={value}")]);
        }
    }
}
