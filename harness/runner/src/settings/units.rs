//! Times, sizes and paths as people write them.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use kernbed_kernels::arch::Arch;
use kernbed_vm::internal::Disk;
use serde::{Deserialize, Deserializer, de};

/// A number of seconds, with or without a fraction. `s`, `ms`, `m` or `h` may follow.
pub fn parse_seconds(text: &str) -> Result<Duration, String> {
    let seconds = with_unit(text, &[("", 1.0), ("s", 1.0), ("ms", 0.001), ("m", 60.0), ("h", 3600.0)]);
    let duration = seconds
        .filter(|seconds| *seconds < 1e9)
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration.ok_or_else(|| format!("{text:?} is not a time; give seconds, as in 90 or 0.5"))
}

/// A percentage that is a part of a whole.
pub fn parse_share(text: &str) -> Result<f64, &'static str> {
    parse_percent(text)
        .ok()
        .filter(|percent| *percent <= 100.0)
        .ok_or("write a number from 0 to 100, as in 80")
}

/// `I/N`, counting from 1.
pub fn parse_shard(text: &str) -> Result<(u32, u32), String> {
    let numbers = text
        .split_once('/')
        .and_then(|(index, count)| index.trim().parse().ok().zip(count.trim().parse().ok()));
    numbers
        .filter(|(index, count)| (1..=*count).contains(index) && *count <= 10_000)
        .ok_or_else(|| format!("{text:?} is no shard; write 1/3, 2/3 or 3/3 for three"))
}

/// A number from 0 up, perhaps with `%`.
pub fn parse_percent(text: &str) -> Result<f64, &'static str> {
    let number = text.trim().trim_end_matches('%').parse().ok();
    number
        .filter(|value: &f64| value.is_finite() && *value >= 0.0)
        .ok_or("write a number from 0 up, as in 10")
}

/// A size in MiB, or with `M`, `G` or `T`.
pub fn parse_mib(text: &str) -> Result<u64, String> {
    let bare = text.trim().trim_end_matches(['B', 'b']);
    let bare = bare.trim_end_matches('i');
    let has_unit = bare.ends_with(char::is_alphabetic) || bare == text.trim();
    let mib =
        with_unit(bare, &[("", 1.0), ("m", 1.0), ("g", 1024.0), ("t", 1024.0 * 1024.0)]).filter(|_| has_unit);
    mib.map(|mib| mib as u64).ok_or_else(|| format!("{text:?} is not a size; write it as in 512M or 2G"))
}

/// `SIZE`, `SIZE:DIR` or `FILE`.
pub fn parse_disk(text: &str) -> Result<Disk, String> {
    let text = text.trim();
    let (size, place) =
        text.split_once(':').map_or((text, None), |(size, place)| (size, Some(place.trim().into())));
    match parse_mib(size) {
        Ok(mib) => Ok(Disk::Blank { mib, place }),
        Err(_) if text.is_empty() => Err("give a size such as 2G, or an image".into()),
        Err(_) => Ok(Disk::Image(text.into())),
    }
}

fn with_unit(text: &str, units: &[(&str, f64)]) -> Option<f64> {
    let text = text.trim();
    let (number, unit) = text
        .split_at(text.find(|letter: char| !letter.is_ascii_digit() && letter != '.').unwrap_or(text.len()));
    let (_, factor) = units.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit.trim()))?;
    Some(number.parse::<f64>().ok()? * factor)
}

/// Reads a number or a string with `parse`, as the flag of the same name would be.
fn parsed<'de, D: Deserializer<'de>, T>(
    from: D,
    parse: fn(&str) -> Result<T, String>,
) -> Result<Option<T>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a number or a string")]
    enum Scalar {
        Number(f64),
        Text(String),
    }
    let text = match Scalar::deserialize(from)? {
        Scalar::Number(number) => number.to_string(),
        Scalar::Text(text) => text,
    };
    parse(&text).map(Some).map_err(de::Error::custom)
}

pub(super) fn seconds<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Duration>, D::Error> {
    parsed(from, parse_seconds)
}

pub(super) fn jobs<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Option<NonZeroUsize>>, D::Error> {
    parsed(from, |text| Ok(Some(parse_jobs(text)?)))
}

pub(super) fn count<'de, D: Deserializer<'de>>(from: D) -> Result<Option<u32>, D::Error> {
    parsed(from, |text| text.parse().map_err(|_| "write a whole number from 0 up".into()))
}

pub(super) fn size<'de, D: Deserializer<'de>>(from: D) -> Result<Option<u64>, D::Error> {
    parsed(from, parse_mib)
}

pub(super) fn arch<'de, D: Deserializer<'de>>(from: D) -> Result<Option<&'static Arch>, D::Error> {
    parsed(from, Arch::parse)
}

/// One of the words that `T` knows.
pub(super) fn word<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(
    from: D,
) -> Result<Option<T>, D::Error> {
    String::deserialize(from)?.parse().map(Some).map_err(de::Error::custom)
}

pub(super) fn disks<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Disk>, D::Error> {
    Vec::<String>::deserialize(from)?.iter().map(|text| parse_disk(text).map_err(de::Error::custom)).collect()
}

/// Those of a command.
pub fn words<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<String>, D::Error> {
    Vec::deserialize(from).map_err(|_| {
        de::Error::custom(r#"a command is a list of words, as in ["make", "all"] or ["sh", "-c", "a && b"]"#)
    })
}

/// A table of texts, whole numbers, `true` and `false`, all as text.
pub fn texts<'de, D: Deserializer<'de>>(from: D) -> Result<BTreeMap<String, String>, D::Error> {
    let as_text = |(name, value)| match value {
        toml::Value::String(text) => Ok((name, text)),
        toml::Value::Integer(number) => Ok((name, number.to_string())),
        toml::Value::Boolean(value) => Ok((name, value.to_string())),
        toml::Value::Table(_) => {
            Err(de::Error::custom(format!("write a name that has a dot in quotes, as in \"{name}.…\"")))
        }
        _ => Err(de::Error::custom("write a text, a whole number, true or false")),
    };
    toml::Table::deserialize(from)?.into_iter().map(as_text).collect()
}

/// `~/` is the user's home.
pub fn at_home(path: impl AsRef<Path>) -> PathBuf {
    let path = path.as_ref();
    path.strip_prefix("~").ok().zip(std::env::home_dir()).map_or(path.into(), |(rest, home)| home.join(rest))
}

/// Parts `NAME [PARAMETER…]`, where a file's name may hold spaces too.
pub fn split_module(text: &str) -> (&str, &str) {
    let start = text.find(".ko").unwrap_or(0);
    text[start..].find(' ').map_or((text, ""), |space| (&text[..start + space], text[start + space..].trim()))
}

/// How many VMs run side by side.
pub fn parse_jobs(text: &str) -> Result<NonZeroUsize, &'static str> {
    text.parse().map_err(|_| "write 1 or more, or leave it out to get as many as suit this machine")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_are_read_and_nonsense_is_refused() {
        assert_eq!(
            ["512", "512M", "1.5G", "2 GiB", "1gb"].map(|text| parse_mib(text).unwrap()),
            [512, 512, 1536, 2048, 1024]
        );
        assert_eq!(
            ["90", "0.5", "250ms", "2m"].map(|text| parse_seconds(text).unwrap().as_millis()),
            [90_000, 500, 250, 120_000]
        );
        for bad in ["", "-1", "1e9", "inf", "5 parsecs", "512B", "1,5"] {
            assert!(parse_mib(bad).is_err() && parse_seconds(bad).is_err(), "{bad}");
        }
    }
}
