//! Reads a kernel image: what kind it is, whether it is whole, its release and its built-in config.

use std::io::{self, Read};
use std::ops::Range;
use std::path::Path;

use kernbed_messages::{Context, Error, Result};
use object::LittleEndian;
use object::elf::FileHeader64;
use object::read::elf::{FileHeader, ProgramHeader};

use crate::arch::{Arch, ImageHeader};
use crate::compression;

fn is_elf(head: &[u8]) -> bool {
    head.starts_with(b"\x7fELF")
}

/// Where the kernel lies in an image that is only a program for EFI to unpack it, which QEMU 7.2 cannot start.
/// drivers/firmware/efi/libstub/zboot-header.S has the layout.
fn packed_for_efi(head: &[u8]) -> Option<Range<u64>> {
    let number = |offset: usize| Some(u64::from(u32::from_le_bytes(*head.get(offset..)?.first_chunk()?)));
    let (start, len) = (number(8)?, number(12)?);
    (head.starts_with(b"MZ") && &head[4..8] == b"zimg").then_some(start..start + len)
}

/// Whether a file that starts with `head` is an image of any architecture.
pub fn is_image(head: &[u8]) -> bool {
    ImageHeader::read(head).is_some() || packed_for_efi(head).is_some()
}

/// The image as QEMU takes it, from a file that may be compressed as a whole, or packed for EFI.
pub fn open(path: &Path) -> io::Result<Box<dyn Read>> {
    let mut file = compression::open(path)?;
    let Some(kernel) = packed_for_efi(&compression::head(path, 16)?) else { return Ok(file) };
    io::copy(&mut file.by_ref().take(kernel.start), &mut io::sink())?;
    compression::decode(file.take(kernel.end - kernel.start))
}

fn head(path: &Path) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    open(path)?.take(ImageHeader::SPAN as u64).read_to_end(&mut head)?;
    Ok(head)
}

/// The architecture of the kernel in `path`.
pub fn arch(path: &Path) -> io::Result<&'static Arch> {
    let head = head(path)?;
    let arch = ImageHeader::read(&head).map(|(arch, _)| arch).or_else(|| Arch::of_elf(&head));
    arch.ok_or_else(|| io::Error::other("it is of no architecture that kernbed knows"))
}

/// Whether `path`, an image that is not compressed as a whole, is a `vmlinux`.
pub fn is_vmlinux(path: &Path) -> bool {
    compression::head(path, 4).is_ok_and(|head| is_elf(&head))
}

/// The release of the kernel in `path`.
pub fn release(path: &Path) -> Result<String> {
    let reading = || format!("read the kernel {}", path.display());
    let head = head(path).cannot(reading())?;
    let version = match ImageHeader::read(&head) {
        Some((_, ImageHeader { version, payload: Some(_), .. })) => version.and_then(first_word),
        None if Arch::of_elf(&head).is_none() => None,
        _ => open(path).and_then(|image| find(image, b"Linux version ", 256, first_word)).cannot(reading())?,
    };
    version.ok_or_else(|| {
        Error::usage(format_args!(
            "{} is no {} kernel or kernel package",
            path.display(),
            Arch::ALL.map(|arch| arch.common_name).join(" or ")
        ))
        .help("name a bzImage, Image, vmlinuz or vmlinux, a build tree, a package, or a kernel such as apt:6.12")
    })
}

/// Whether the image lacks `version`, which is the text that `uname -v` prints. Nothing is known of a `vmlinux`.
pub fn is_of_another_build(path: &Path, version: &str) -> bool {
    let head = head(path).unwrap_or_default();
    let version = version.as_bytes();
    match ImageHeader::read(&head).map(|(_, header)| header) {
        Some(ImageHeader { version: Some(stamped), .. }) => memchr::memmem::find(stamped, version).is_none(),
        Some(ImageHeader { payload: None, .. }) => {
            matches!(open(path).and_then(|image| find(image, version, 0, |_| Some(()))), Ok(None))
        }
        _ => false,
    }
}

/// A release starts with a digit, and is used as a folder's name.
fn first_word(text: &[u8]) -> Option<String> {
    let word = text.split(|byte| *byte == b' ' || *byte == 0).next()?;
    let sound = word.first()?.is_ascii_digit() && word.len() <= 64;
    let sound = sound && word.iter().all(|byte| byte.is_ascii_graphic() && *byte != b'/');
    sound.then(|| String::from_utf8_lossy(word).into_owned())
}

/// Offers `accept` up to `span` bytes after each `needle` in `input`, until it takes one.
fn find<T>(
    mut input: impl Read,
    needle: &[u8],
    span: usize,
    accept: impl Fn(&[u8]) -> Option<T>,
) -> io::Result<Option<T>> {
    const CHUNK: u64 = 8 << 20;
    let mut window = Vec::new();
    for _ in 0..compression::MAX_UNPACKED / CHUNK {
        // The kernel's build appends a length to the compressed stream, at which decoders fail.
        let read = input.by_ref().take(CHUNK).read_to_end(&mut window);
        let last = !matches!(read, Ok(len) if len as u64 == CHUNK);
        let searched = if last { window.len() } else { window.len() - span - needle.len() };
        let mut places = memchr::memmem::find_iter(&window, needle).take_while(|at| *at < searched);
        if let Some(found) = places.find_map(|at| accept(&window[at + needle.len()..])) {
            return Ok(Some(found));
        }
        if last {
            return read.map(|_| None);
        }
        window.drain(..searched);
    }
    Ok(None)
}

/// Refuses an image that is shorter than its headers say. QEMU would boot it into silence.
pub fn check_whole(path: &Path) -> io::Result<()> {
    let head = compression::head(path, ImageHeader::SPAN)?;
    let wanted = match ImageHeader::read(&head) {
        Some((_, header)) => header.min_file_len,
        None => {
            let segments = FileHeader64::<LittleEndian>::parse(&*head)
                .and_then(|header| header.program_headers(LittleEndian, &*head))
                .map_err(io::Error::other)?;
            let ranges = segments.iter().map(|segment| segment.file_range(LittleEndian));
            ranges.map(|(start, len)| start.saturating_add(len)).max().unwrap_or(0)
        }
    };
    match path.metadata()?.len() {
        len if len < wanted => Err(io::Error::other(format!("it is truncated: {len} bytes of {wanted}"))),
        _ => Ok(()),
    }
}

/// The configuration that `CONFIG_IKCONFIG` builds into an image.
pub fn embedded_config(path: &Path) -> Option<String> {
    let inflate =
        |packed: &[u8]| io::read_to_string(flate2::bufread::GzDecoder::new(packed).take(4 << 20)).ok();
    find(unpacked(path)?, b"IKCFG_ST", 1 << 20, inflate).ok()?
}

/// Whether one of the kernel's strings ends in `word`, or in it and `=`. An image that cannot be read may have any.
pub fn may_have_word(path: &Path, word: &str) -> bool {
    let ends = |after: &[u8]| matches!(after.first(), Some(b'\0' | b'=')).then_some(());
    // The end of a bzImage's stream is an error to its decoder, so only the banner shows that it was read.
    let has = |text: &str, accept: &dyn Fn(&[u8]) -> Option<()>| {
        unpacked(path).is_some_and(|kernel| matches!(find(kernel, text.as_bytes(), 1, accept), Ok(Some(()))))
    };
    has(word, &ends) || !has("Linux version ", &|_| Some(()))
}

/// The kernel inside the image.
fn unpacked(path: &Path) -> Option<Box<dyn Read>> {
    let head = compression::head(path, ImageHeader::SPAN).ok()?;
    match ImageHeader::read(&head).and_then(|(_, header)| header.payload) {
        Some(payload) => {
            let payload = std::fs::read(path).ok()?.get(payload)?.to_vec();
            compression::decode(io::Cursor::new(payload)).ok()
        }
        None => compression::open(path).ok(),
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    fn gzip(bytes: &[u8]) -> Vec<u8> {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(bytes).unwrap();
        encoder.finish().unwrap()
    }

    fn file(bytes: &[u8]) -> tempfile::NamedTempFile {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        file.write_all(bytes).unwrap();
        file
    }

    #[test]
    fn the_config_is_found_inside_a_compressed_payload() {
        let vmlinux = [b"IKCFG_ST no gzip here IKCFG_ST", &gzip(b"CONFIG_A=y\n")[..], b"IKCFG_ED"].concat();
        let payload = [&gzip(&vmlinux)[..], &[1, 2, 3, 4]].concat();
        let mut image = vec![0; 1024];
        image[0x1f1] = 1;
        image[0x202..0x206].copy_from_slice(b"HdrS");
        image[0x24c..0x250].copy_from_slice(&(payload.len() as u32).to_le_bytes());
        image.extend(payload);
        assert_eq!(embedded_config(file(&image).path()).as_deref(), Some("CONFIG_A=y\n"));
    }

    #[test]
    fn an_arm64_image_is_read_plain_compressed_or_packed_for_efi() {
        let mut plain = vec![0; 0x38];
        plain.extend(b"ARM\x64\0\0\0\0Linux version 6.6.0-arm (me) #7 SMP\0");
        let packed = gzip(&plain);
        let for_efi = [
            b"MZ\0\0zimg",
            &20u32.to_le_bytes()[..],
            &(packed.len() as u32).to_le_bytes(),
            b"code",
            &packed,
            b"more",
        ];
        for bytes in [plain.clone(), packed.clone(), for_efi.concat()] {
            let image = file(&bytes);
            let path = image.path();
            assert_eq!((&release(path).unwrap()[..], arch(path).unwrap().name), ("6.6.0-arm", "aarch64"));
            assert_eq!(io::read_to_string(open(path).unwrap()).unwrap().as_bytes(), plain);
            assert!(is_of_another_build(path, "#8 SMP") && !is_of_another_build(path, "#7 SMP"));
        }
    }

    #[test]
    fn a_banner_across_two_reads_is_found_and_a_format_string_is_not_taken_for_it() {
        let mut image = b"Linux version %s (%s)".to_vec();
        image.resize((8 << 20) - 17, 0);
        image.extend(b"Linux version 6.6.0-mine (me)");
        assert_eq!(
            find(&image[..], b"Linux version ", 256, first_word).unwrap().as_deref(),
            Some("6.6.0-mine")
        );
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_header_of_noise_never_yields_a_release_that_is_a_path(mut noise in prop::collection::vec(any::<u8>(), 0x250..0x400), kind in 0..3usize) {
            let (offset, magic) = [(0x202, &b"HdrS"[..]), (0x38, b"ARM\x64"), (0, b"MZ\0\0zimg")][kind];
            noise[offset..offset + magic.len()].copy_from_slice(magic);
            noise[0x20f] = 0;
            let image = file(&noise);
            let _ = (check_whole(image.path()), embedded_config(image.path()));
            prop_assert!(!release(image.path()).is_ok_and(|release| release.contains('/')));
        }
    }
}
