//! A small column-major matrix, and what the QR iteration does to its rows and columns.

use std::array::from_fn;
use std::ops::{Index, IndexMut, Range};

use crate::dense::Entry;

pub struct Square<'a, T> {
    pub size: usize,
    pub entries: &'a mut [T],
}

impl<T> Index<(usize, usize)> for Square<'_, T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, (row, column): (usize, usize)) -> &T {
        &self.entries[column * self.size + row]
    }
}

impl<T> IndexMut<(usize, usize)> for Square<'_, T> {
    #[inline(always)]
    fn index_mut(&mut self, (row, column): (usize, usize)) -> &mut T {
        &mut self.entries[column * self.size + row]
    }
}

impl<T: Entry> Square<'_, T> {
    #[inline(always)]
    pub fn column(&self, column: usize) -> &[T] {
        &self.entries[column * self.size..][..self.size]
    }

    #[inline(always)]
    pub fn column_mut(&mut self, column: usize) -> &mut [T] {
        &mut self.entries[column * self.size..][..self.size]
    }

    /// Maps the entries of `N` rows from `first` on, in each of these columns.
    #[inline(always)]
    pub fn map_rows<const N: usize>(&mut self, first: usize, columns: Range<usize>, map: impl Fn([T; N]) -> [T; N]) {
        for column in columns {
            let entries = self.entries[column * self.size + first..].first_chunk_mut().expect("the rows are there");
            *entries = map(*entries);
        }
    }

    /// Maps the entries of `N` columns from `first` on, in each of these rows.
    #[inline(always)]
    pub fn map_columns<const N: usize>(&mut self, first: usize, rows: Range<usize>, map: impl Fn([T; N]) -> [T; N]) {
        let (size, mut rest) = (self.size, &mut self.entries[first * self.size..]);
        let mut columns: [&mut [T]; N] = from_fn(|_| Default::default());
        for column in &mut columns {
            *column = &mut rest.split_off_mut(..size).expect("the columns are there")[rows.clone()];
        }
        for row in 0..rows.len() {
            let entries = map(from_fn(|k| columns[k][row]));
            columns.iter_mut().zip(entries).for_each(|(column, entry)| column[row] = entry);
        }
    }
}
