//! Turns text into records and back.

mod cells;
mod csv_reader;
mod csv_writer;
mod shape;

pub use csv_reader::CsvReader;
pub use csv_writer::CsvWriter;
pub use shape::{blank_instance, set_field};
