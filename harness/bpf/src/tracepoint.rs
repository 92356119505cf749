//! What tracefs says about a tracepoint.

use nix::errno::Errno;

use crate::sys;
use kernbed_agent::{During, Error, Result};

/// A number in a tracepoint's record.
#[derive(Debug, PartialEq)]
pub struct Field {
    pub offset: u16,
    pub size: u8,
    pub signed: bool,
}

/// One of the files of the tracepoint `name`, which is `CATEGORY/EVENT` or `CATEGORY:EVENT`.
#[track_caller]
pub fn read(name: &str, file: &str) -> Result<String> {
    let tracefs = sys::tracefs().ok_or_else(|| Error::msg("tracefs is not mounted"))?;
    let plain = |word: &str| {
        !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
    };
    let Some((category, event)) =
        name.split_once(['/', ':']).filter(|(category, event)| plain(category) && plain(event))
    else {
        return Err(Errno::EINVAL).during(format_args!("{name:.80?} is not a tracepoint's CATEGORY/EVENT"));
    };
    std::fs::read_to_string(tracefs.join("events").join(category).join(event).join(file))
        .during(format_args!("finding the tracepoint {name:.80}"))
}

/// The numbers and pointers in a `format` file, but for those that every record has.
pub fn fields(format: &str) -> Vec<Field> {
    // A line is `field:int pid;`, `offset:8;`, `size:4;` and `signed:1;`, with tabs between.
    let field = |line: &str| {
        let value = |key| Some(line.split_once(key)?.1.split_once(';')?.0);
        let declared = value("field:").filter(|declared| !declared.contains('['))?;
        let name = declared.rsplit([' ', '*']).next()?;
        let (offset, size) = (value("offset:")?.parse().ok()?, value("size:")?.parse().ok()?);
        let own = !name.starts_with("common_") && name != "__syscall_nr" && [1, 2, 4, 8].contains(&size);
        own.then(|| Field { offset, size, signed: value("signed:") == Some("1") })
    };
    format.lines().filter_map(field).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_records_own_numbers_are_fields() {
        let format = "format:\n\tfield:int common_pid;\toffset:4;\tsize:4;\tsigned:1;\n\n\
                      \tfield:char tag[8];\toffset:8;\tsize:8;\tsigned:0;\n\
                      \tfield:__data_loc char[] name;\toffset:16;\tsize:4;\tsigned:0;\n\
                      \tfield:short level;\toffset:20;\tsize:2;\tsigned:1;\n\
                      \tfield:const char *place;\toffset:24;\tsize:8;\tsigned:0;\nprint fmt: \"size:%d\"";
        assert_eq!(
            fields(format),
            [Field { offset: 20, size: 2, signed: true }, Field { offset: 24, size: 8, signed: false }]
        );
    }
}
