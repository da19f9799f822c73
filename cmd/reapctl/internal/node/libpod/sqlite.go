package libpod

import (
	"bytes"
	"encoding/binary"
)

// The format is that of https://www.sqlite.org/fileformat2.html.
const (
	sqliteMagic = "SQLite format 3\x00"
	tableLeaf   = 0x0d
	leafHeader  = 8
)

// sqliteRecords yields the JSON of each row whose first column is id. A container's
// row has its id, its name, its pod's id and its JSON.
func (f *file) sqliteRecords(id string, yield func([]byte) bool) {
	header := f.read(int64(len(sqliteMagic)), 5)
	if header == nil {
		return
	}
	size := int(binary.BigEndian.Uint16(header))
	if size == 1 {
		size = maxPageSize
	}
	if size < minPageSize {
		return
	}
	p := pages{file: f, size: size, usable: size - int(header[4])}
	for number := uint32(2); ; number++ { // the first page holds the schema
		page := p.page(number)
		if page == nil {
			return
		}
		if page[0] != tableLeaf {
			continue
		}
		count := min(int(binary.BigEndian.Uint16(page[3:])), (len(page)-leafHeader)/2)
		for i := range count {
			cell := page[min(int(binary.BigEndian.Uint16(page[leafHeader+2*i:])), len(page)):]
			row := p.row(cell, id)
			if start := bytes.IndexByte(row, '{'); start >= 0 && !yield(row[start:]) {
				return
			}
		}
	}
}

type pages struct {
	file         *file
	size, usable int
}

func (p pages) page(number uint32) []byte {
	return p.file.read((int64(number)-1)*int64(p.size), p.usable)
}

// row returns the columns in a cell, one after the other, if they begin with id.
// That always lies within the cell, unless pages are as small as 512 bytes.
func (p pages) row(cell []byte, id string) []byte {
	total, cell := varint(cell)
	_, cell = varint(cell) // the row's number
	columns, _ := varint(cell)
	if total > maxRecord || columns > min(total, uint64(len(cell))) || !bytes.HasPrefix(cell[columns:], []byte(id)) {
		return nil
	}
	local := p.inCell(int(total))
	if local > len(cell) {
		return nil
	}
	p.file.budget -= local // many cells may point to the same bytes
	row := bytes.Clone(cell[:local])
	// The rest is in a chain of pages, each of which begins with the next one's number.
	for next := cell[local:]; len(row) < int(total); row = append(row, next[4:]...) {
		if len(next) < 4 {
			return nil
		}
		if next = p.page(binary.BigEndian.Uint32(next)); next == nil {
			return nil
		}
	}
	return row[columns:total]
}

// inCell returns how much of a row of that size lies in its cell.
func (p pages) inCell(total int) int {
	most := p.usable - 35
	least := (p.usable-12)*32/255 - 23
	if total <= most {
		return total
	}
	if local := least + (total-least)%(p.usable-4); local <= most {
		return local
	}
	return least
}

// varint reads SQLite's kind, which has the highest bits first.
func varint(data []byte) (value uint64, rest []byte) {
	for i, b := range data {
		if i == 8 {
			return value<<8 | uint64(b), data[i+1:]
		}
		value = value<<7 | uint64(b&0x7f)
		if b < 0x80 {
			return value, data[i+1:]
		}
	}
	return 0, nil
}
