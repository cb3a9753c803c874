//! Reads records from CSV text. While one block becomes records, another thread splits the next.

use std::thread::JoinHandle;

use npipeline_core::csv::{Block, Damage, Splitter};
use pyo3::exceptions::PyException;
use pyo3::gc::PyVisit;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyString;

use super::cells::{Column, new_string};
use super::safe_points::Summons;
use super::shape::Shape;
use crate::call::call_method;
use crate::object::{Object, Traversal, visit_all};

/// The first read is small, so that a header is found quickly and a small file needs no thread.
const FIRST_READ: usize = 64 * 1024;
const READ: usize = 512 * 1024;

/// The splitter, and a block for it to fill.
type Tools = (Box<Splitter>, Block);

enum Next {
    Unread(Tools),
    Splitting(JoinHandle<Tools>, bool),
    /// Reading ahead failed. The rows before that come first.
    Failed(Object),
    Nothing,
}

/// Iterates over the records of a CSV text.
///
/// The host gives the text by `read(size, offset)`, which is empty at the end. Offsets count its
/// bytes as UTF-8. It is told of a `bad_row(line, cells, field, error)`, and raises for
/// `damaged(line, is_too_large)`.
#[pyclass(module = "npipeline._core")]
pub struct CsvReader {
    host: Object,
    block: Block,
    row: usize,
    next: Next,
    blocks_read: usize,
    /// The last row whose line was counted, so that many bad rows still take linear time.
    counted: Option<(usize, u64)>,
    columns: Vec<Column>,
    shape: Option<Shape>,
    width: usize,
    values: Vec<Object>,
    summons: Option<Summons>,
}

impl CsvReader {
    /// Returns whether that was the end of the text.
    fn feed(&mut self, splitter: &mut Splitter, py: Python<'_>) -> PyResult<bool> {
        let size = if self.blocks_read == 0 {
            FIRST_READ
        } else {
            READ
        };
        self.blocks_read += 1;
        let size = size.max(splitter.held_over());
        let text = call_method(
            &self.host.bind(),
            intern!(py, "read"),
            (size, splitter.fed()),
        )?;
        let text = text.into_bound(py).cast_into::<PyString>()?;
        splitter.feed(text.to_str()?.as_bytes());
        text.is_empty()
    }

    /// Returns `false` at the end of the text.
    #[inline]
    fn reach_row(&mut self, py: Python<'_>) -> PyResult<bool> {
        while self.row == self.block.rows() {
            if !self.next_block(py)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    #[cold]
    fn next_block(&mut self, py: Python<'_>) -> PyResult<bool> {
        let next = std::mem::replace(&mut self.next, Next::Nothing);
        if let Some((damage, line)) = self.block.damage.take() {
            call_method(
                &self.host.bind(),
                intern!(py, "damaged"),
                (line, damage == Damage::RowTooLarge),
            )?;
            return Ok(false);
        }
        let ((mut splitter, block), is_last) = match next {
            Next::Nothing => return Ok(false),
            Next::Failed(error) => return Err(error.into_error(py)),
            Next::Splitting(thread, is_last) => {
                let joined = py.detach(|| thread.join());
                (
                    joined.unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
                    is_last,
                )
            }
            Next::Unread((mut splitter, mut block)) => {
                let is_last = self.feed(&mut splitter, py)?;
                py.detach(|| splitter.split(&mut block, is_last));
                ((splitter, block), is_last)
            }
        };
        let mut spare = std::mem::replace(&mut self.block, block);
        (self.row, self.counted) = (0, None);
        if is_last || self.block.damage.is_some() {
            return Ok(true);
        }
        self.next = if self.blocks_read == 1 {
            Next::Unread((splitter, spare))
        } else {
            match self.feed(&mut splitter, py) {
                Ok(is_last) => {
                    let split = move || {
                        splitter.split(&mut spare, is_last);
                        (splitter, spare)
                    };
                    Next::Splitting(std::thread::Builder::new().spawn(split)?, is_last)
                }
                Err(error) if error.is_instance_of::<PyException>(py) => {
                    Next::Failed(Object::from_error(py, error))
                }
                Err(interrupt) => return Err(interrupt),
            }
        };
        Ok(true)
    }

    fn line_and_cells(&mut self, row: usize, py: Python<'_>) -> PyResult<(u64, Vec<Object>)> {
        let line = self
            .block
            .line(row, self.counted.filter(|(earlier, _)| *earlier <= row));
        self.counted = Some((row, line));
        let cells =
            (0..self.block.width(row)).map(|column| new_string(self.block.cell(row, column), py));
        Ok((line, cells.collect::<Result<_, _>>()?))
    }

    /// On failure gives the index of the field at fault, if it is one, and the error, unless it
    /// is the row's width.
    #[inline]
    fn make_record(&mut self, row: usize) -> Result<Object, (Option<usize>, Option<PyErr>)> {
        let width = self.block.width(row);
        let is_blank = |column| self.block.cell(row, column).trim_ascii().is_empty();
        let Some(shape) = self
            .shape
            .as_ref()
            .filter(|_| width >= self.width && (self.width..width).all(is_blank))
        else {
            return Err((None, None));
        };
        self.values.clear();
        for (field, column) in self.columns.iter_mut().enumerate() {
            let value = match column.index {
                Some(index) => column.read(self.block.cell(row, index)),
                None => Ok(column.constant()),
            };
            self.values
                .push(value.map_err(|raised| (Some(field), Some(raised.into())))?);
        }
        shape
            .make(&self.values)
            .map_err(|error| (None, Some(error)))
    }
}

#[pymethods]
impl CsvReader {
    #[new]
    #[pyo3(signature = (host, delimiter, row_limit, first_line=1))]
    fn new(host: Object, delimiter: u8, row_limit: usize, first_line: u64) -> Self {
        Self {
            host,
            block: Block::default(),
            row: 0,
            next: Next::Unread((
                Box::new(Splitter::new(delimiter, row_limit, first_line)),
                Block::default(),
            )),
            blocks_read: 0,
            counted: None,
            columns: Vec::new(),
            shape: None,
            width: 0,
            values: Vec::new(),
            summons: None,
        }
    }

    fn give_safe_points(&mut self, summons: Option<Summons>) {
        self.summons = summons;
    }

    /// The offset and line of the next row, once it has read any text.
    fn position(&self) -> (u64, u64) {
        self.block.position(self.row)
    }

    /// The next row's line and text, or `None` at the end. It stays the next row until `skip`.
    fn peek(&mut self, py: Python<'_>) -> PyResult<Option<(u64, Vec<Object>)>> {
        if !self.reach_row(py)? {
            return Ok(None);
        }
        self.line_and_cells(self.row, py).map(Some)
    }

    fn skip(&mut self) {
        self.row = (self.row + 1).min(self.block.rows());
    }

    /// Says how rows of `width` cells become records. A column is `(index, shortcut, convert)`.
    fn bind(
        &mut self,
        width: usize,
        columns: Vec<(Option<usize>, Option<Object>, Object)>,
        method: &str,
        maker: Object,
        names: Vec<Object>,
    ) -> PyResult<()> {
        let column = |(index, shortcut, convert)| Column::new(index, shortcut, convert);
        self.columns = columns.into_iter().map(column).collect::<PyResult<_>>()?;
        self.shape = Some(Shape::new(method, maker, names)?);
        self.width = width;
        Ok(())
    }

    fn __iter__(slf: Bound<'_, Self>) -> Bound<'_, Self> {
        slf
    }

    fn __next__(&mut self, py: Python<'_>) -> PyResult<Option<Object>> {
        while self.reach_row(py)? {
            if let Some(safe_point) = self.summons.as_mut().and_then(Summons::safe_point) {
                return Ok(Some(safe_point));
            }
            self.row += 1;
            match self.make_record(self.row - 1) {
                Ok(record) => return Ok(Some(record)),
                Err((_, Some(interrupt))) if !interrupt.is_instance_of::<PyException>(py) => {
                    return Err(interrupt);
                }
                Err((field, error)) => {
                    let (line, cells) = self.line_and_cells(self.row - 1, py)?;
                    let error = error.map(|error| Object::from_error(py, error));
                    call_method(
                        &self.host.bind(),
                        intern!(py, "bad_row"),
                        (line, cells, field, error),
                    )?;
                }
            }
        }
        Ok(None)
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Traversal {
        self.host.visit(visit)?;
        if let Next::Failed(error) = &self.next {
            error.visit(visit)?;
        }
        self.columns
            .iter()
            .try_for_each(|column| column.visit(visit))?;
        self.shape.iter().try_for_each(|shape| shape.visit(visit))?;
        visit_all(&self.values, visit)
    }

    fn __clear__(&mut self) {
        (self.columns, self.shape, self.values) = (Vec::new(), None, Vec::new());
    }
}
