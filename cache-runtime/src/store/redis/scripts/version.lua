-- Reads versions, in the layout of format/entry/tags.rs, and gives a key that has none the proposed
-- one. ARGV: the proposal and its life, per key. Returns per key what it then holds, or one of the
-- verdicts below; and last the time in microseconds.
local FULL, FOREIGN = -1, -2
local time = call('TIME')
local now = time[1] * 1000000 + time[2]

-- When the last write on a key ended, if what it holds is the cache's own and must be replaced.
local function replaceable_since(found)
  local kind = string.sub(found, 1, 2)
  if string.sub(found, 1, 3) == '\193M\2' and #found >= 20 then
    local ends = struct.unpack('>I8', found, 13)
    for at = 21, #found - 27, 28 do ends = math.max(ends, (struct.unpack('>I8', found, at + 20))) end
    return ends * 1000 <= now and ends * 1000
  end
  return (kind == '\193T' and #found < 24 or string.find(kind, '^\193[LVBR]')) and now
end

local args, replies = ARGV, {}
for i, key in ipairs(KEYS) do
  local proposal, life = args[2 * i - 1], args[2 * i]
  local found = tolerate('WRONGTYPE', try('GETRANGE', key, '0', '131'))
  local changed = found and replaceable_since(found)
  if changed then
    found = string.sub(proposal, 1, 24) .. struct.pack('>I8', changed)
    call('DEL', key)
    set(key, found, life)
  elseif found == '' then
    local claimed = tolerate('OOM', try('SET', key, proposal, 'NX', 'PX', life))
    found = claimed and proposal or claimed == nil and FULL
  end
  replies[i] = found or FOREIGN
end
replies[#KEYS + 1] = now
return replies
