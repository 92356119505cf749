//! What a kernel must have to be our guest.

use kernbed_messages::{Error, Result};

use super::line::Line;
use super::{KernelConfig, Share};
use crate::arch::Arch;

/// What a guest must do, and the options that it takes.
const NEEDS: [(&str, &[&str]); 3] = [
    (
        "run the guest's init",
        &["64BIT", "BLK_DEV_INITRD", "BINFMT_ELF", "DEVTMPFS", "PROC_FS", "SYSFS", "TMPFS", "SIGNALFD"],
    ),
    ("talk to the host", &["PCI", "VIRTIO_PCI"]),
    ("report its faults", &["PRINTK"]),
];

/// The drivers that the init loads before it can see any other file, with their options.
const BOOT_MODULES: [(&str, &str); 9] = [
    ("virtio_pci", "VIRTIO_PCI"),
    ("virtio_console", "VIRTIO_CONSOLE"),
    ("8250_pci", "SERIAL_8250_PCI"),
    ("virtiofs", "VIRTIO_FS"),
    ("9pnet_virtio", "NET_9P_VIRTIO"),
    ("9p", "9P_FS"),
    ("overlay", "OVERLAY_FS"),
    // A booted distribution has these two mounted.
    ("configfs", "CONFIGFS_FS"),
    ("binfmt_misc", "BINFMT_MISC"),
];

/// The oldest series of Linux that has all that the init and the agent use.
const OLDEST: (u32, u32) = (4, 19);

/// Those of [`BOOT_MODULES`] that a guest with `share` needs.
pub fn boot_modules(share: Share) -> impl Iterator<Item = &'static str> {
    let is_for_another =
        move |option| Share::ALL.iter().any(|other| *other != share && other.options().contains(&option));
    BOOT_MODULES.into_iter().filter(move |(_, option)| !is_for_another(*option)).map(|(module, _)| module)
}

/// What is known of a kernel before it boots.
pub struct Facts<'a> {
    pub config: &'a KernelConfig,
    pub release: &'a str,
    /// Where the config came from.
    pub source: &'a str,
    pub has_module: &'a dyn Fn(&str) -> bool,
}

impl Facts<'_> {
    /// Names every option that it lacks, but for those of a share.
    pub fn check(&self, arch: &Arch, is_vmlinux: bool) -> Result<()> {
        let mut needs = NEEDS.to_vec();
        needs.push(("report its faults", std::slice::from_ref(&arch.images.console_option)));
        needs.push(("talk to the host", arch.images.bus_options));
        match &arch.images.elf_boot_option {
            Some(option) if is_vmlinux => {
                needs.push(("boot from an uncompressed vmlinux", std::slice::from_ref(option)))
            }
            _ => {}
        }
        let Some((purpose, _)) = needs.iter().find(|(_, options)| !self.problems(options).is_empty()) else {
            return Ok(());
        };
        Err(Error::infrastructure(format_args!("kernel {} cannot {purpose}", self.release))
            .details(needs.iter().flat_map(|(_, options)| self.problems(options)))
            .help("`kernbed kernel build` adds the options that it needs; for a module, name the tree or package that holds it"))
    }

    pub fn choose_line(&self) -> Result<Line> {
        let problems = |line: Line| self.problems(&[line.option()]);
        Line::ALL.into_iter().find(|line| problems(*line).is_empty()).ok_or_else(|| {
            Error::infrastructure(format_args!("kernel {} cannot talk to the host", self.release))
                .details(Line::ALL.into_iter().flat_map(problems))
                .help("set the first of those; for a module, name the tree or package that holds it")
        })
    }

    /// The `wanted` share, or else the best that it has.
    pub fn choose_share(&self, wanted: Option<Share>) -> Result<Share> {
        let tried: Vec<_> =
            Share::ALL.into_iter().filter(|share| wanted.is_none_or(|it| it == *share)).collect();
        if let Some(share) = tried.iter().find(|share| self.problems(share.options()).is_empty()) {
            return Ok(*share);
        }
        let mut error =
            Error::infrastructure(format_args!("kernel {} cannot share the host's files", self.release));
        let mut possible = Vec::new();
        for share in tried {
            let (major, minor) = share.since();
            if is_older(self.release, (major, minor)) {
                error = error
                    .detail(format_args!("it is too old for {share}, which came with Linux {major}.{minor}"));
            } else {
                error = error.details(self.problems(share.options()));
                possible.push(share);
            }
        }
        Err(match Share::ALL.into_iter().find(|other| self.problems(other.options()).is_empty()) {
            Some(other) => error.help(format_args!("it has {other}, so leave out --share and vm.share")),
            None if possible.is_empty() => error.help(Share::how_to_get(&[Share::NineP])),
            None => error.help(Share::how_to_get(&possible)),
        })
    }

    fn problems(&self, options: &[&str]) -> Vec<String> {
        let problem = |option: &&str| {
            let module = BOOT_MODULES.iter().find(|(_, its)| its == option).map(|(module, _)| *module);
            match (self.config.get(option), module) {
                (None, _) => Some(format!("CONFIG_{option} is not set in {}", self.source)),
                (Some("m"), Some(module)) if !(self.has_module)(module) => {
                    Some(format!("CONFIG_{option} is m, and {module}.ko was not found"))
                }
                _ => None,
            }
        };
        options.iter().filter_map(problem).collect()
    }
}

fn is_older(release: &str, than: (u32, u32)) -> bool {
    let mut numbers =
        release.split(|letter: char| !letter.is_ascii_digit()).map(|digits| digits.parse::<u32>().ok());
    numbers.next().flatten().zip(numbers.next().flatten()).is_some_and(|series| series < than)
}

/// Refuses a kernel that lacks what the init itself uses. Red Hat's 4.18 has all of that.
pub fn check_age(release: &str) -> Result<()> {
    let lacks = [
        ((4, 13), "open a pseudo-terminal's peer (TIOCGPTPEER)"),
        ((4, 16), "mark its own lines on the console (console_msg_format)"),
        ((4, 17), "draw a new key for its random numbers (RNDRESEEDCRNG)"),
    ];
    let lacks: Vec<_> = lacks.into_iter().filter(|(since, _)| is_older(release, *since)).collect();
    if lacks.is_empty() {
        return Ok(());
    }
    Err(Error::infrastructure(format_args!("kernel {release} is too old to be a guest"))
        .details(
            lacks
                .iter()
                .map(|((major, minor), thing)| format!("before {major}.{minor}, Linux cannot {thing}")),
        )
        .help(format_args!("name Linux {}.{} or newer", OLDEST.0, OLDEST.1)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_facts<T>(release: &str, options: &str, ask: impl Fn(&Facts) -> Result<T>) -> Result<T, String> {
        let text: String = options.split(' ').map(|option| format!("CONFIG_{option}\n")).collect();
        let config = &KernelConfig::parse(&text);
        ask(&Facts { config, release, source: ".config", has_module: &|name| name == "9p" })
            .map_err(|error| error.to_string())
    }

    #[test]
    fn every_missing_option_is_named() {
        let all = NEEDS.iter().flat_map(|(_, options)| *options).chain([&Arch::HOST.images.console_option]);
        let all = all.map(|name| format!("{name}=y")).collect::<Vec<_>>().join(" ");
        with_facts("6.6.0", &all, |facts| facts.check(Arch::HOST, false)).unwrap();
        let fewer = all.replace("VIRTIO_PCI=y", "VIRTIO_PCI=m");
        let error = with_facts("6.6.0", &fewer, |facts| facts.check(Arch::HOST, true)).unwrap_err();
        let expected = [
            "kernel 6.6.0 cannot talk to the host",
            "  CONFIG_VIRTIO_PCI is m, and virtio_pci.ko was not found",
            "  CONFIG_PVH is not set in .config",
        ];
        assert_eq!(error.lines().take(3).collect::<Vec<_>>(), expected);
    }

    #[test]
    fn the_best_share_is_chosen_and_a_missing_one_is_explained() {
        let choose =
            |release, options, wanted| with_facts(release, options, |facts| facts.choose_share(wanted));
        let both = "FUSE_FS=y VIRTIO_FS=y NET_9P=y NET_9P_VIRTIO=y 9P_FS=m";
        let only_9p = "FUSE_FS=y VIRTIO_FS=m NET_9P=y NET_9P_VIRTIO=y 9P_FS=m";
        assert_eq!(choose("6.6", both, None), Ok(Share::Virtiofs));
        assert_eq!(choose("6.6", both, Some(Share::NineP)), Ok(Share::NineP));
        assert_eq!(choose("6.6", only_9p, None), Ok(Share::NineP));
        let too_old = choose("4.19.1", only_9p, Some(Share::Virtiofs)).unwrap_err();
        assert!(
            too_old.contains("too old for virtiofs, which came with Linux 5.4")
                && too_old.contains("it has 9p")
        );
        assert!(choose("6.6", "", None).unwrap_err().ends_with(
            "set CONFIG_FUSE_FS, CONFIG_VIRTIO_FS for virtiofs; or CONFIG_NET_9P, CONFIG_NET_9P_VIRTIO, CONFIG_9P_FS for 9p"
        ));
    }

    #[test]
    fn a_kernel_that_is_too_old_is_told_for_what() {
        check_age("4.18.0-553.el8_10.x86_64").unwrap();
        let error = check_age("4.14.336").unwrap_err().to_string();
        assert!(error.contains("RNDRESEEDCRNG") && !error.contains("TIOCGPTPEER"), "{error}");
    }
}
