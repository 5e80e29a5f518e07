-- Write marks. ARGV: writer, step, bytes and life, per key.
-- Returns a character per key: 1 applied, 0 the writer has lapsed from the mark.
-- A mark is its head, 1 or 0 for whether it was ever shared, and then per writer a 16-byte
-- token and the time at which that writer lapses, as 15 digits.
local HEAD, TOKEN, WRITER = '\193M', 16, 31
local sub, time = string.sub, call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

-- The mark at a key, or ''. It reads only the start of a value, which may be megabytes long.
local function mark_at(key)
  local start = start_of(key, '99')
  if sub(start, 1, 2) ~= HEAD then return '' end
  return #start < 100 and start or start_of(key, '-1')
end

-- The bytes that a step leaves at the key, and their life. Nothing if it is rejected.
local function outcome(mark, writer, step, bytes, life)
  local others, is_member, last = '', false, now
  for at = 4, #mark - WRITER + 1, WRITER do
    local lapses = tonumber(sub(mark, at + TOKEN, at + WRITER - 1)) or 0
    if lapses > now and sub(mark, at, at + TOKEN - 1) == writer then
      is_member = true
    elseif lapses > now then
      others, last = others .. sub(mark, at, at + WRITER - 1), math.max(last, lapses)
    end
  end
  if not is_member and step ~= 'join' then return end

  local was_shared = others ~= '' or sub(mark, 3, 3) == '1'
  if step == 'put' and not was_shared then return bytes, life end
  if step == 'join' or step == 'renew' then
    others, last = others .. writer .. string.format('%015.0f', now + life), math.max(last, now + life)
  end
  if others == '' then return '' end
  return HEAD .. (was_shared and '1' or '0') .. others, string.format('%.0f', last - now)
end

-- This changes nothing, but counts as a write: a demoted primary refuses it, and a full Redis
-- lets the rest of the script through.
call('PEXPIRE', KEYS[1], '1', 'GT')

local args, verdicts, last_mark, bytes, life = ARGV, {}
for i, key in ipairs(KEYS) do
  local mark, at = mark_at(key), 4 * i - 3
  -- The keys of one write mostly have one outcome, which is slow to work out.
  if mark ~= last_mark or args[at] ~= args[at - 4] or args[at + 1] ~= args[at - 3]
    or args[at + 2] ~= args[at - 2] or args[at + 3] ~= args[at - 1] then
    last_mark, bytes, life = mark, outcome(mark, unpack(args, at, at + 3))
  end
  if bytes == '' then call('DEL', key) elseif bytes then set(key, bytes, life) end
  verdicts[i] = bytes and '1' or '0'
end
return table.concat(verdicts)
