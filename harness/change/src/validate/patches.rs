//! Reads patch files and mailboxes, and applies them to a content in the private repository.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use kernbed_kernels::Git;
use kernbed_messages::{Context, Error, Result};

const MAX_BYTES: u64 = 256 << 20;

pub struct Patch {
    /// Its subject, or its file's name.
    pub title: String,
    diff: Vec<u8>,
}

/// The patches in these files, or in the `*.patch` of these folders. `scratch` is an empty folder.
pub fn read(git: &Git, paths: &[PathBuf], scratch: &Path) -> Result<Vec<Patch>> {
    let mut patches = Vec::new();
    for path in paths {
        let refuse = |cause: &dyn std::fmt::Display| {
            Error::usage(format_args!("cannot use {}", path.display())).detail(cause)
        };
        let mut files: Vec<_> = match fs::read_dir(path) {
            Ok(entries) => entries
                .flatten()
                .map(|entry| entry.path())
                .filter(|file| file.extension().is_some_and(|ending| ending == "patch"))
                .collect(),
            Err(_) => vec![path.clone()],
        };
        files.sort();
        let before = patches.len();
        for file in files {
            let mut bytes = Vec::new();
            fs::File::open(&file)
                .and_then(|file| {
                    std::io::Read::read_to_end(&mut std::io::Read::take(file, MAX_BYTES + 1), &mut bytes)
                })
                .map_err(|cause| refuse(&cause))?;
            if bytes.len() as u64 > MAX_BYTES {
                return Err(refuse(&"it is larger than the limit of 256 MiB"));
            }
            patches.extend(parse(git, &file, as_git_wrote_it(bytes), scratch)?);
        }
        // A cover letter by itself is fine beside its series.
        let is_mail = || fs::read(path).is_ok_and(|bytes| is_mail(&as_git_wrote_it(bytes)));
        if patches.len() == before && (paths.len() == 1 || !is_mail()) {
            return Err(refuse(&"it holds no patch")
                .help("give a diff, what `git format-patch` writes, or an mbox that is not compressed"));
        }
    }
    Ok(patches)
}

/// Undoes what saving it on Windows has done. A diff of a file that has such line ends has others too.
fn as_git_wrote_it(bytes: Vec<u8>) -> Vec<u8> {
    // A diff must match its files byte for byte, whatever their encoding, so only a mark has it decoded.
    let has_mark = encoding_rs::Encoding::for_bom(&bytes).is_some();
    let bytes = if has_mark { encoding_rs::UTF_8.decode(&bytes).0.into_owned().into_bytes() } else { bytes };
    let bytes = bytes.trim_ascii_start();
    let lines = bytes.split_inclusive(|byte| *byte == b'\n');
    let all_crlf = lines.clone().all(|line| line.ends_with(b"\r\n") || !line.ends_with(b"\n"));
    let bare =
        lines.map(|line| line.strip_suffix(if all_crlf { &b"\r\n"[..] } else { b"\n" }).unwrap_or(line));
    bare.flat_map(|line| [line, b"\n"]).flatten().copied().collect()
}

fn is_mail(bytes: &[u8]) -> bool {
    let mut head = bytes.split(|byte| *byte == b'\n').take_while(|line| !line.trim_ascii().is_empty());
    head.any(|line| line.to_ascii_lowercase().starts_with(b"subject:"))
}

fn has_diff(bytes: &[u8]) -> bool {
    bytes
        .split(|byte| *byte == b'\n')
        .any(|line| line.starts_with(b"diff --git ") || line.starts_with(b"@@ -"))
}

fn parse(git: &Git, file: &Path, bytes: Vec<u8>, scratch: &Path) -> Result<Vec<Patch>> {
    if !is_mail(&bytes) {
        let title = file.file_name().unwrap_or_default().display().to_string();
        return Ok(has_diff(&bytes).then_some(Patch { title, diff: bytes }).into_iter().collect());
    }
    let (mailbox, mails) = (scratch.join("mailbox"), scratch.join("mails"));
    let _ = fs::remove_dir_all(&mails);
    fs::write(&mailbox, bytes).and_then(|()| fs::create_dir(&mails)).cannot("write to the cache")?;
    let count = git.run(&[
        "mailsplit",
        "-b",
        "-d6",
        "--mboxrd",
        &format!("-o{}", mails.display()),
        &mailbox.display().to_string(),
    ])?;
    let mut numbered = Vec::new();
    for index in 1..=count.parse().unwrap_or(0) {
        let mail = fs::File::open(mails.join(format!("{index:06}"))).cannot("read a mail")?;
        // -k keeps the number in the subject.
        let mut command = git.command("scratch.index");
        command
            .args(["mailinfo", "-k", "--quoted-cr=strip"])
            .arg(scratch.join("message"))
            .arg(scratch.join("diff"));
        let headers = command.stdin(mail).stderr(Stdio::null()).output().cannot("run git mailinfo")?.stdout;
        let headers = String::from_utf8_lossy(&headers);
        let subject = headers.lines().find_map(|line| line.strip_prefix("Subject: ")).unwrap_or_default();
        let diff = fs::read(scratch.join("diff")).unwrap_or_default();
        // A reply may suggest a change, which is no part of the series.
        if has_diff(&diff) && !subject.to_ascii_lowercase().starts_with("re:") {
            let (tags, title) =
                subject.strip_prefix('[').and_then(|rest| rest.split_once(']')).unwrap_or(("", subject));
            let place = tags.split(' ').find_map(|tag| {
                tag.split_once('/')
                    .and_then(|(index, count)| index.parse::<u32>().ok().zip(count.parse::<u32>().ok()))
            });
            // So may a cover letter show what has changed since the last version.
            if place.is_none_or(|(index, _)| index > 0) {
                numbered.push((place, Patch { title: title.trim().into(), diff }));
            }
        }
    }
    // Mail arrives in any order.
    if let Some(mut places) =
        numbered.iter().map(|(place, _)| *place).collect::<Option<Vec<_>>>().filter(|places| places.len() > 1)
    {
        places.sort_unstable();
        if places
            .iter()
            .zip(1..)
            .any(|((index, count), wanted)| *index != wanted || *count as usize != places.len())
        {
            let has: Vec<_> = places.iter().map(|(index, count)| format!("{index}/{count}")).collect();
            return Err(Error::usage(format_args!("{} is not one whole series", file.display()))
                .detail(format_args!("it has {}", has.join(", ")))
                .help("save one version of the series, or give its patches as files of their own"));
        }
        numbered.sort_by_key(|(place, _)| *place);
    }
    Ok(numbered.into_iter().map(|(_, patch)| patch).collect())
}

impl Patch {
    /// The content that comes of applying it to `content`.
    pub fn apply(&self, git: &Git, content: &str, scratch: &Path) -> Result<String> {
        let file = scratch.join("diff");
        fs::write(&file, &self.diff).cannot("write to the cache")?;
        git.run(&["read-tree", content])?;
        match git.run(&["apply", "--cached", "--whitespace=nowarn", &file.display().to_string()]) {
            Ok(_) => git.run(&["write-tree"]),
            Err(error) => {
                let said = error.to_string();
                let causes = said
                    .lines()
                    .filter_map(|line| line.trim().strip_prefix("error: "))
                    .filter(|cause| !cause.ends_with("patch does not apply"));
                let error = Error::usage(format_args!("the patch {:?} does not apply", self.title));
                Err(causes
                    .map(|cause| self.explain(cause))
                    .fold(error, Error::detail)
                    .help("rebase it, or name the commit that it was made for with --base"))
            }
        }
    }

    /// git names a hunk by its first line only: `patch failed: FILE:LINE`.
    fn explain(&self, cause: &str) -> String {
        let Some((file, line)) =
            cause.strip_prefix("patch failed: ").and_then(|place| place.rsplit_once(':'))
        else {
            return cause.replace("in index", "in the tree");
        };
        let diff = String::from_utf8_lossy(&self.diff);
        let is_header = |text: &&str| {
            text.starts_with("--- ")
                && text.split('\t').next().is_some_and(|name| name.ends_with(&format!("/{file}")))
        };
        let hunks = diff.lines().skip_while(|text| !is_header(text)).filter(|text| text.starts_with("@@ -"));
        match (1..).zip(hunks).find(|(_, header)| header[4..].split([',', ' ']).next() == Some(line)) {
            Some((number, header)) => format!("{file}: hunk {number} does not match: {header}"),
            None => format!("{file}: the hunk at line {line} does not match"),
        }
    }
}
