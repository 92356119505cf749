//! The outline of code in the kernel's style.

use proptest::prelude::*;

use super::*;

/// Each line starts with its role: Nothing, Conditional, Passive, Macro or Statement.
const SAMPLE: &str = r#"N|/* A comment
N| * with { and " */
M|#define TWICE(x) \
M|	(2 * (x))
P|#define LIMIT (8)
P|static const struct table table = {
P|	.name = "}",
N|};
P|static inline int stub(void) { }
S|static inline int one(void) { return 1; }
C|#if defined(CONFIG_A) && !defined(CONFIG_B)
P|SYSCALL_DEFINE1(times, int, a)
N|{
C|#else
P|noinstr int other(int a,
P|		  int b)
N|{
C|#endif
P|	struct page *page;
S|	lock();
S|	call(a,
S|	     "b");
S|	if (IS_ENABLED(CONFIG_C) && a) {
S|		if (b)
S|			guarded();
P|	} else {
S|		free();
P|		break;
N|	}
P|out:
S|	unlock();
S|	return 0;
N|}"#;

fn sample() -> Outline {
    Outline::of(&SAMPLE.lines().map(|line| &line[2..]).collect::<Vec<_>>().join("\r\n"), true)
}

fn number_of(text: &str) -> u32 {
    SAMPLE.lines().position(|line| line.contains(text)).unwrap() as u32 + 1
}

#[test]
fn each_line_gets_its_role() {
    let outline = sample();
    for (number, line) in (1..).zip(SAMPLE.lines()) {
        assert_eq!(&"NCPMS"[outline.line(number).role as usize..][..1], &line[..1], "{line}");
    }
    let function = outline.function_at(number_of("unlock")).unwrap();
    assert!(function.has_word("noinstr") && function.name() == "other");
    assert_eq!(outline.statement(number_of("\"b\"")), number_of("call(")..=number_of("\"b\""));
    let call = Outline::of("COMPAT_SYSCALL_DEFINE1(times, int, a)\n{\n}", true);
    assert_eq!(call.function_at(2).unwrap().system_call(), Some("times"));
}

#[test]
fn a_function_has_its_name_whatever_stands_around_that() {
    for head in [
        "__attribute__((nonnull(2,3)))\nvoid it(void *data, int size)",
        "static __printf(1, 2) int it(const char *format, ...)",
        "void __aligned(2 * SIZE) __section(\".text\") it(void)",
        "DEFINE_PAIR(left, right)\nint it()",
        "void it(struct queue *queue)\n\t__releases(queue->lock)",
        "int it(int (*compare)(void *first))",
        "void (*it(int number))(void)",
        "BPF_CALL_2(it, struct map *, map, void *, key)",
        "SYSCALL_DEFINE0(it)",
    ] {
        assert_eq!(Outline::of(&format!("{head}\n{{\n}}"), true).functions[0].name(), "it", "{head}");
    }
}

#[test]
fn a_line_knows_the_options_that_it_stands_under() {
    let outline = sample();
    let condition =
        |text| outline.condition_of(outline.line(number_of(text)).region).map(|it| it.to_string());
    assert_eq!(condition("times").unwrap(), "CONFIG_A and CONFIG_B=n");
    assert_eq!(condition("other").unwrap(), "CONFIG_A=n or CONFIG_B");
    assert_eq!(condition("unlock"), None);
    assert_eq!(outline.guard_of(number_of("guarded")), Some(Condition::On("C".into())));
    assert_eq!(outline.guard_of(number_of("free")), None);
}

#[test]
fn a_statement_runs_as_often_as_its_neighbours_only_if_no_branch_lies_between() {
    let outline = sample();
    let run = |text| outline.straight_run(number_of(text));
    assert_eq!(run("\tlock()"), [number_of("call("), number_of("IS_ENABLED")]);
    assert_eq!(run("unlock"), [number_of("return 0")]);
    assert!(run("guarded").is_empty() && run("free").is_empty());
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn any_text_has_an_outline(text in r#"(#if A|#else|#endif|#define é\(|if \(|/\*|\*/|[(){};:a"'\\\té]|\n){0,80}"#) {
        let outline = Outline::of(&text, true);
        prop_assert!(outline.numbers().count() >= text.lines().count());
        for number in outline.numbers() {
            prop_assert!(outline.statement(number).contains(&number));
            prop_assert!(!outline.straight_run(number).contains(&number));
            prop_assert!(outline.function_at(number).is_none_or(|it| it.head.contains(it.name())));
            let _ = (outline.guard_of(number), outline.condition_of(outline.line(number).region));
        }
    }
}
