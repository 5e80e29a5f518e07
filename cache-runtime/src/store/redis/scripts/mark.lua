-- Write marks. ARGV: writer, step, bytes and life, per key.
-- Returns a character per key: 1 applied, 0 the writer has lapsed from the mark.
-- A mark is its head, 1 or 0 for whether it was ever shared, and then per writer a 16-byte
-- token and the time at which that writer lapses, as 15 digits.
local HEAD, TOKEN, WRITER = '\193M', 16, 31
local time = call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local function apply(key, writer, step, bytes, life)
  local mark = current(key)
  if string.sub(mark, 1, 2) ~= HEAD then mark = '' end
  local others, is_member, last = {}, false, now
  for at = 4, #mark - WRITER + 1, WRITER do
    local lapses = tonumber(string.sub(mark, at + TOKEN, at + WRITER - 1)) or 0
    if lapses > now and string.sub(mark, at, at + TOKEN - 1) == writer then
      is_member = true
    elseif lapses > now then
      others[#others + 1] = string.sub(mark, at, at + WRITER - 1)
      last = math.max(last, lapses)
    end
  end
  if not is_member and step ~= 'join' then return '0' end

  local was_shared = #others > 0 or string.sub(mark, 3, 3) == '1'
  if step == 'join' or step == 'renew' then
    others[#others + 1] = writer .. string.format('%015.0f', now + life)
    last = math.max(last, now + life)
  end
  if step == 'put' and not was_shared then
    set(key, bytes, life)
  elseif #others == 0 then
    call('DEL', key)
  else
    set(key, HEAD .. (was_shared and '1' or '0') .. table.concat(others), string.format('%.0f', last - now))
  end
  return '1'
end

local verdicts = {}
for i, key in ipairs(KEYS) do
  verdicts[i] = apply(key, unpack(ARGV, 4 * i - 3, 4 * i))
end
return table.concat(verdicts)
