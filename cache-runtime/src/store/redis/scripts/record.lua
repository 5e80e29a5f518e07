-- Updates the record, in the layout of format/record.rs. Returns the time, the record, and how many
-- connections got the notice. The leases are returned only after a notice.
local id, first_generations, swap, expected, generations, lease, life, posts, channel, body = unpack(ARGV)
local key, HEADER, HEADER_BYTES, SLOT_BYTES = KEYS[1], '>c16I8BI8I4', 37, 16
local pack, parse, sub, time = struct.pack, struct.unpack, string.sub, call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local function write(record)
  call('SET', key, record)
  return record
end

-- GETEX is a write: a demoted primary refuses it, and after it a full Redis lets the rest through.
local record = call('GETEX', key)
if record and string.byte(record) ~= 193 then
  return redis.error_reply("ERR another program's data is at the cache's record; give the cache a prefix")
elseif not record or #record < HEADER_BYTES or sub(record, 1, 2) ~= '\193R' then
  record = write(pack(HEADER, id, 0, 1, now, #first_generations) .. first_generations)
end
local own_id, number, version, born, length = parse(HEADER, record)
if version ~= 1 then return redis.error_reply("ERR a later release has written the cache's record") end

if swap ~= '' and sub(record, HEADER_BYTES + 1, HEADER_BYTES + length) == expected then
  local slots = sub(record, HEADER_BYTES + length + 1)
  if swap == 'rebirth' then own_id, number, born, slots = id, 0, now, '' end
  length = #generations
  record = write(pack(HEADER, own_id, number, 1, born, length) .. generations .. slots)
end
local slots_at = HEADER_BYTES + length + 1

if lease ~= '' then
  local at, ends = string.find(record, lease, slots_at, true), life == '0' and 0 or now + life
  if at then
    -- A renewal that was held up must not cut a later one short.
    if ends > 0 then ends = math.max(ends, (parse('>I8', record, at + 8))) end
    call('SETRANGE', key, at + 7, pack('>I8', ends))
  elseif ends > 0 then
    local parts = { sub(record, 1, slots_at - 1), lease .. pack('>I8', ends) }
    for slot = slots_at, #record - SLOT_BYTES + 1, SLOT_BYTES do
      if parse('>I8', record, slot + 8) > now then parts[#parts + 1] = sub(record, slot, slot + SLOT_BYTES - 1) end
    end
    record = write(table.concat(parts))
  end
end
if posts == '0' then return { now, sub(record, 1, slots_at - 1), 0 } end

call('SETRANGE', key, 16, pack('>I8', number + 1))
-- If this user may not publish, the holders find the gap at their next renewal.
local listeners = body ~= '' and try('PUBLISH', channel, pack('>c16I8I8', own_id, number + 1, now) .. body)
return { now, call('GETEX', key), type(listeners) == 'number' and listeners or 0 }
