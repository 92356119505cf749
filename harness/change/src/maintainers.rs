//! The sections of `MAINTAINERS`, which say what files belong together.

use kernbed_results::Pattern;

#[derive(Default)]
pub struct Section<'a> {
    pub name: &'a str,
    /// Its mailing lists.
    pub lists: Vec<&'a str>,
    /// The patterns of its files, and of those that are excepted.
    pub files: Vec<&'a str>,
    excepted: Vec<&'a str>,
}

pub fn parse(text: &str) -> Vec<Section<'_>> {
    let mut sections = Vec::<Section>::new();
    for line in text.lines().filter(|line| !line.trim().is_empty()) {
        let entry = line.split_once(':').filter(|(letter, _)| letter.len() == 1);
        match (entry.map(|(letter, value)| (letter, value.trim())), sections.last_mut()) {
            (Some(("L", list)), Some(section)) => section.lists.push(list),
            (Some(("F", pattern)), Some(section)) => section.files.push(pattern),
            (Some(("X", pattern)), Some(section)) => section.excepted.push(pattern),
            (Some(_), _) => {}
            (None, _) => sections.push(Section { name: line.trim(), ..Section::default() }),
        }
    }
    sections
}

/// Those that have `path`. The one whose pattern says the most of it comes first.
pub fn sections_of<'s, 'a>(sections: &'s [Section<'a>], path: &str) -> Vec<&'s Section<'a>> {
    let closeness = |section: &Section| {
        let is_excepted = section.excepted.iter().any(|pattern| matches(pattern, path));
        let patterns = section.files.iter().filter(|pattern| !is_excepted && matches(pattern, path));
        patterns.map(|pattern| pattern.replace('*', "").len()).max()
    };
    let mut found: Vec<_> =
        sections.iter().filter_map(|section| Some((closeness(section)?, section))).collect();
    found.sort_by_key(|(closeness, _)| std::cmp::Reverse(*closeness));
    found.into_iter().map(|(_, section)| section).collect()
}

/// A `*` stays within one name. A pattern that names a folder has all that lies under it.
pub fn matches(pattern: &str, path: &str) -> bool {
    let mut names = path.split('/');
    let mut parts = pattern.trim_end_matches('/').split('/');
    let has_the_start =
        parts.all(|part| names.next().is_some_and(|name| Pattern::glob(part).matches(name, 0)));
    has_the_start && (names.next().is_none() || !pattern.ends_with('*'))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_closest_section_comes_first() {
        let sections = parse(
            "ALL: OF IT\r\nF:\tnet/\nX:\tnet/own/\n\nTOP\nF:\tnet/*\n\nTCP\nL:\ta@b\nF:\tnet/*/tcp*.c \n",
        );
        let names =
            |path| sections_of(&sections, path).iter().map(|it| it.name).collect::<Vec<_>>().join(", ");
        let paths = ["net/ipv4/tcp_input.c", "net/socket.c", "net/own/file.c", "network.c"];
        assert_eq!(paths.map(names), ["TCP, ALL: OF IT", "ALL: OF IT, TOP", "", ""]);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_file_is_found_by_its_own_path(before in "[FX:é\t\n ]{0,30}", path in "[a-c]{1,3}(/[a-c.]{1,3}){0,3}") {
            let text = format!("{before}\nOURS\nF:\t{path}\n");
            prop_assert!(sections_of(&parse(&text), &path).iter().any(|section| section.name == "OURS"));
        }
    }
}
