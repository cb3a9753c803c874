use npipeline_core::csv::{Block, Damage, Splitter};

type Rows = Vec<(u64, String)>;

/// Gives each row's line and its cells joined by `|`, the same wherever the text is cut.
fn split(text: &str, limit: usize) -> (Rows, Option<(Damage, u64)>) {
    let read = |size: usize| {
        let (mut splitter, mut block, mut rows) =
            (Splitter::new(b',', limit, 1), Block::default(), Vec::new());
        for chunk in text.as_bytes().chunks(size).chain([&[][..]]) {
            splitter.feed(chunk);
            splitter.split(&mut block, chunk.is_empty());
            for row in 0..block.rows() {
                let cells: Vec<_> = (0..block.width(row))
                    .map(|column| block.cell(row, column))
                    .collect();
                rows.push((
                    block.line(row, None),
                    String::from_utf8(cells.join(&b'|')).unwrap(),
                ));
            }
            if block.damage.is_some() {
                break;
            }
        }
        (rows, block.damage)
    };
    let whole = read(text.len());
    (1..text.len()).for_each(|size| assert_eq!(read(size), whole, "in pieces of {size}"));
    whole
}

fn rows(expected: &[(u64, &str)]) -> Rows {
    expected
        .iter()
        .map(|(line, cells)| (*line, (*cells).to_owned()))
        .collect()
}

#[test]
fn every_line_ending_gives_the_same_rows_and_lines() {
    for end in ["\n", "\r\n", "\r"] {
        let text = "a,b\n\n\"x\ny\",\"q\"\"q\"\n,\n \n\"\",\n1,2".replace('\n', end);
        let quoted = format!("x{end}y|q\"q");
        assert_eq!(
            split(&text, 100),
            (
                rows(&[(1, "a|b"), (3, &quoted), (7, "|"), (8, "1|2")]),
                None
            )
        );
    }
}

#[test]
fn a_byte_order_mark_inside_the_text_is_kept() {
    assert_eq!(
        split("a\n\u{feff}b\n", 100).0,
        rows(&[(1, "a"), (2, "\u{feff}b")])
    );
}

#[test]
fn a_wide_row_is_whole() {
    let cells = vec!["x"; 300];
    assert_eq!(
        split(&cells.join(","), 1000).0,
        rows(&[(1, &cells.join("|"))])
    );
}

#[test]
fn an_unclosed_quote_names_the_line_where_it_opens() {
    for text in [
        "a,b\n\"x,1\ny,2\n",
        "a,b\n\"x,1\n\"y\",2\n",
        "a,b\n\"x,1\n\"y,2\nz,3\n",
    ] {
        assert_eq!(
            split(text, 100),
            (rows(&[(1, "a|b")]), Some((Damage::UnclosedQuote, 2)))
        );
    }
}

#[test]
fn a_row_past_the_limit_is_refused() {
    let text = format!("a\n{}\nb\n", "x".repeat(30));
    assert_eq!(
        split(&text, 20),
        (rows(&[(1, "a")]), Some((Damage::RowTooLarge, 2)))
    );
}
