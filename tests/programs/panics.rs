// SPDX-License-Identifier: MIT
//! Panics in the way that its argument names, or as a test binary. Rust's own messages say where.
use std::{env, panic, thread};

#[inline(never)]
fn parse(text: &str) -> u32 {
    text.parse().unwrap()
}

#[inline(never)]
fn works(limit: usize) {
    assert!(limit > 100, "too small");
}

#[test]
fn a_fails() {
    assert_eq!(parse("1"), 2);
}

#[test]
#[should_panic]
fn b_is_expected_to_panic() {
    parse("x");
}

fn main() {
    let way = env::args().nth(1).unwrap_or_default();
    let limit = way.len();
    match way.as_str() {
        "join" => thread::spawn(move || works(limit)).join().unwrap(),
        "scope" => thread::scope(|scope| drop(scope.spawn(|| works(limit)))),
        _ => {
            let _ = panic::catch_unwind(|| works(limit));
            parse(&way);
        }
    }
}
