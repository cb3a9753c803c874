use npipeline_core::json::{Stop, count_lines, element_ends};

#[test]
fn commas_and_brackets_in_strings_and_nested_values_end_nothing() {
    let long = "x".repeat(40);
    let elements = [
        r#"{"a": [1, 2], "b\"],": "\\"}"#.to_owned(),
        format!(r#" "{long}\",]{long}""#),
        "3".to_owned(),
    ];
    let text = elements.join(",") + "] rest";
    let (ends, stop) = element_ends(text.as_bytes(), 2);
    let first = elements[0].len();
    let second = first + 1 + elements[1].len();
    assert_eq!(
        (&ends[..], stop),
        (&[first, second, second + 2][..], Stop::Closed)
    );
    for cut in 0..=second + 2 {
        let whole = ends.iter().copied().filter(|end| *end < cut).collect();
        assert_eq!(
            element_ends(&text.as_bytes()[..cut], 2),
            (whole, Stop::More)
        );
    }
}

#[test]
fn nesting_past_the_limit_is_found() {
    assert_eq!(element_ends(b"[[1]],[[[1]]]]", 2), (vec![5], Stop::TooDeep));
    assert_eq!(count_lines(b"[[1],[2],[3]]\n\"[[[[\"\n", 2), Some(2));
    assert_eq!(count_lines(b"1\n[{\"a\":[1]}]\n", 2), None);
}

#[test]
fn a_value_over_two_lines_is_found() {
    for text in ["[4,\n5]\n", "[[4]\n ,[5]]\n", "{\"a\"\n:1}\n", "[1\n]\n"] {
        assert_eq!(count_lines(text.as_bytes(), 9), Some(0), "{text}");
    }
}
