package libpod

import "encoding/binary"

// A page begins with its number (8 bytes), its kind (2), the number of its elements
// (2) and that of its further pages (4). An element of a leaf has its flags, the
// distance to its key, and the sizes of its key and value (4 each).
const (
	boltMagic   = 0xED0CDAED
	boltHeader  = 16
	boltElement = 16
	boltLeaf    = 2

	// configKey is that of the record, in each container's bucket.
	configKey = "config"
)

// boltRecords yields every value that has configKey.
func (f *file) boltRecords(yield func([]byte) bool) {
	order := binary.NativeEndian
	meta := f.read(boltHeader, 12) // the magic number, the version, and the size of a page
	if meta == nil || order.Uint32(meta) != boltMagic {
		return
	}
	size := int64(order.Uint32(meta[8:]))
	if size < minPageSize || size > maxPageSize {
		return
	}
	for number := int64(0); ; number++ {
		page := f.read(number*size, int(size))
		if page == nil {
			return
		}
		if order.Uint64(page) != uint64(number) || order.Uint16(page[8:]) != boltLeaf {
			continue
		}
		count := min(int(order.Uint16(page[10:])), (len(page)-boltHeader)/boltElement)
		for i := range count {
			at := boltHeader + i*boltElement
			key := number*size + int64(at) + int64(order.Uint32(page[at+4:]))
			keySize := int(order.Uint32(page[at+8:]))
			valueSize := int(order.Uint32(page[at+12:]))
			if keySize != len(configKey) || valueSize > maxRecord || string(f.read(key, keySize)) != configKey {
				continue
			}
			if !yield(f.read(key+int64(keySize), valueSize)) {
				return
			}
		}
	}
}
