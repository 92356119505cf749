//! Takes from source text what could be mistaken for code.

/// Each line of `text`, without its comments and the insides of its strings and characters.
pub fn strip(text: &str) -> Vec<String> {
    let mut is_in_comment = false;
    text.split('\n').map(|line| strip_line(line, &mut is_in_comment)).collect()
}

fn strip_line(line: &str, is_in_comment: &mut bool) -> String {
    let (mut code, mut letters) = (String::new(), line.chars().peekable());
    while let Some(letter) = letters.next() {
        match letter {
            '*' if *is_in_comment && letters.next_if_eq(&'/').is_some() => *is_in_comment = false,
            _ if *is_in_comment => {}
            '/' if letters.next_if_eq(&'*').is_some() => {
                *is_in_comment = true;
                code.push(' ');
            }
            '/' if letters.peek() == Some(&'/') => break,
            '"' | '\'' => {
                while let Some(inner) = letters.next().filter(|inner| *inner != letter) {
                    letters.next_if(|_| inner == '\\');
                }
                code += "\"\"";
            }
            _ => code.push(letter),
        }
    }
    code.trim().into()
}
