// A zip without compression. It refers to the files, and holds no copy of them.
const VERSION = 20;
const NAMES_ARE_UTF8 = 1 << 11;
const FIRST_OF_1980 = 0x21;
const CRC_TABLE = Int32Array.from({ length: 256 }, (_, crc) => {
  for (let bit = 0; bit < 8; bit++) {
    crc = crc & 1 ? (crc >>> 1) ^ 0xedb88320 : crc >>> 1;
  }
  return crc;
});

async function crcOf(file) {
  const bytes = new Uint8Array(await file.arrayBuffer());
  return ~bytes.reduce((crc, byte) => CRC_TABLE[(crc ^ byte) & 0xff] ^ (crc >>> 8), -1);
}

const short = (value) => [value & 0xff, (value >>> 8) & 0xff];
const long = (value) => [...short(value), ...short(value >>> 16)];
const record = (...fields) => Uint8Array.from(fields.flat());

// `entries` are pairs of a path and a file.
export async function zipped(entries) {
  const contents = [];
  const directory = [];
  let offset = 0;
  for (const [path, file] of entries) {
    const name = [...new TextEncoder().encode(path)];
    const common = [
      ...[VERSION, NAMES_ARE_UTF8, 0, 0, FIRST_OF_1980].map(short), // no compression, at midnight
      ...[await crcOf(file), file.size, file.size].map(long),
      ...[name.length, 0].map(short),
    ];
    const header = record(long(0x04034b50), ...common, name);
    const noCommentOrAttributes = Array(10).fill(0);
    directory.push(
      record(long(0x02014b50), short(VERSION), ...common, noCommentOrAttributes, long(offset), name),
    );
    contents.push(header, file);
    offset += header.length + file.size;
  }
  const listing = new Blob(directory);
  const count = short(Math.min(entries.length, 0xffff)); // the service goes by the listing's size
  const end = record(long(0x06054b50), long(0), count, count, long(listing.size), long(offset), short(0));
  return new Blob([...contents, listing, end]);
}
