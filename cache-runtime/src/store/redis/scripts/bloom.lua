-- One step on a Bloom filter. The layout and the bit positions are those of format/filter.rs.
local live, building, upload = KEYS[1], KEYS[2], KEYS[3]
local step = ARGV[1]
local HEADER = 22

local function header(key)
  return start_of(key, HEADER - 1)
end

-- The stored sizes count, not the caller's, so builds that declare different ones agree.
local function layout(key)
  local head = header(key)
  if #head < HEADER or string.sub(head, 1, 2) ~= '\193B' then return end
  local version, hashes, bits = struct.unpack('>BBI4', head, 17)
  if version == 1 and bits > 0 then return hashes, bits end
end

-- Calls `visit` with each bit of the member whose two hashes start at ARGV[at], until it says no.
local function every_bit(at, hashes, bits, visit)
  local position, stride = math.fmod(ARGV[at], bits), math.fmod(ARGV[at + 1], bits)
  for i = 1, hashes do
    if not visit(8 * HEADER + position) then return false end
    position, stride = (position + stride) % bits, (stride + i) % bits
  end
  return true
end

if step == 'test' then
  local wanted, admits_format_1, found = ARGV[2], ARGV[3] == '1', start_of(live, '7')
  local is_format_1 = string.sub(found, 3, 4) ~= string.sub(wanted, 3, 4)
  if found ~= wanted and not (is_format_1 and admits_format_1) then return false end
  local hashes, bits = layout(live)
  if not hashes then return string.find(header(live), '^\193B..............\129') and 0 or false end
  if call('STRLEN', live) ~= HEADER + bits / 8 then return false end
  local function is_set(bit) return call('GETBIT', live, bit) == 1 end
  local verdicts = {}
  for at = 4, #ARGV, 2 do
    verdicts[at / 2 - 1] = every_bit(at, hashes, bits, is_set) and '1' or '0'
  end
  return table.concat(verdicts)
end

if step == 'insert' or step == 'doubt' then
  -- A write that changes nothing and needs no room, so that a full Redis allows the others.
  call('PERSIST', live)
  for _, key in ipairs({ live, building }) do
    local hashes, bits = layout(key)
    if hashes and step == 'doubt' then
      -- The top bit of the version. Publishing carries it from the half-built filter to the live one.
      call('SETBIT', key, 128, 1)
    elseif hashes then
      for at = 2, #ARGV, 2 do
        every_bit(at, hashes, bits, function(bit) return call('SETBIT', key, bit, 1) end)
      end
    end
  end
  return 1
end

for _, key in ipairs({ live, upload }) do
  if not tolerate('WRONGTYPE', try('STRLEN', key)) then return '?' end
end
local rebuild, length = ARGV[2], tonumber(ARGV[3])
if string.sub(header(building), 1, #rebuild) ~= rebuild then return 0 end
if length > 0 and call('STRLEN', upload) ~= length then return 0 end
if step == 'upload' then
  call(length == 0 and 'SET' or 'APPEND', upload, ARGV[4])
  call('PEXPIRE', upload, ARGV[5])
else
  call('BITOP', 'OR', live, upload, building)
  call('DEL', upload, building)
end
return 1
