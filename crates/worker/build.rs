//! Gives the worker the identity by which a library knows it for its own.

mod identity;

fn main() {
    identity::write("../..".as_ref());
}
